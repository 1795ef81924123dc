"""The two ways in which a model refuses: a request it cannot speak, and files it cannot load."""


class InputError(ValueError):
    """The request is at fault. `param` names the field to change."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class UnknownNameError(InputError):
    """The request names a model or voice that does not exist."""


class LoadError(RuntimeError):
    """A model could not be loaded. The message says what to do."""
