"""The stages of the Korean front end."""
