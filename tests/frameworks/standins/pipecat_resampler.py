"""Pipecat always imports its resampler, which some mirrors lack. These tests never call it."""

Resampler = StreamResampler = None
