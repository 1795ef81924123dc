"""What follows the prior in v3 and v4: flow matching to a mel, and a vocoder for that."""
