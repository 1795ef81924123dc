"""The parts of the Cantonese front end."""
