"""Failures that are not the request's fault."""


class OverloadedError(RuntimeError):
    """The queue is full. Nothing was done, so the request can be sent again."""


class SynthesisError(RuntimeError):
    """The request was accepted, and could not be finished."""
