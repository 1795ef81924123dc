"""The starter voice: a small English model that needs no reference clip."""
