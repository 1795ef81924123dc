"""`stretto download`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer


class _Warnings(logging.Handler):
    """A model loads without a part that only some languages need, and says so in a warning."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def download(
    specs: Annotated[list[str], typer.Argument(metavar="SPEC...", help="As for serve --model.")],
) -> None:
    """Fetch all that these models need, so that they later start with no network."""
    complete = True
    for spec in specs:
        typer.echo(f"Fetching {spec} ...")
        if problems := _problems(spec):
            typer.echo(f"Error: {spec} is not ready. {' '.join(problems)}", err=True)
            complete = False
        else:
            typer.echo(f"{spec} is ready to start offline.")
    raise typer.Exit(0 if complete else 1)


def _problems(entry: str) -> list[str]:
    """Loading fetches just what serving will read, and shows that those files are whole."""
    from stretto.models.errors import LoadError
    from stretto.models.registry import Loader
    from stretto.server.settings import name_and_spec

    log, warnings = logging.getLogger("stretto.models"), _Warnings()
    log.addHandler(warnings)
    try:
        Loader("cpu").load(name_and_spec(entry)[1])
    except LoadError as error:
        return [str(error)]
    finally:
        log.removeHandler(warnings)
    return warnings.messages
