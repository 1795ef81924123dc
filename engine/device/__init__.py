"""Runs the scheduler's plans on the GPU or CPU, and owns every tensor."""
