"""The parts of the Mandarin front end. Cantonese shares its spelling-out of numbers and signs."""
