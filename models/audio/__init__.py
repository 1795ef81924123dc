"""Audio on its way in: decoding a caller's file, resampling, and spectra."""
