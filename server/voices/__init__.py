"""Voices to clone: uploaded ones, files dropped into a folder, and clips named by a path."""
