"""The flow, from speech tokens to mel. `streams.py` is the way in."""
