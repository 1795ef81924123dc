"""Text front ends: from what a caller writes to the phones that a model reads."""
