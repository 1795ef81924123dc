"""HiFT, from mel to audio. `streams.py` is the way in."""
