"""Failures that are not the request's fault."""

from __future__ import annotations


class OverloadedError(RuntimeError):
    """The queue is full. Nothing was done, so the request can be sent again."""


class SynthesisError(RuntimeError):
    """The request was accepted, and could not be finished."""

    @classmethod
    def caused_by(cls, error: Exception) -> SynthesisError:
        """Without the cause's message, which is for the log and not for callers."""
        return cls(f"Synthesis failed with {type(error).__name__}; see the log.")
