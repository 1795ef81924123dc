"""The parts of the English front end. Callers use `stretto.models.text.english`."""
