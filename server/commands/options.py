"""What the commands share: options, settings from flags, and one-line errors."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option

if TYPE_CHECKING:
    from stretto.server.settings import Settings

Device = Annotated[str | None, Option(help="auto (default), cpu, cuda or cuda:N.")]
Dtype = Annotated[str | None, Option(help="auto (default), float32, float16 or bfloat16.")]
Model = Annotated[str | None, Option(metavar="SPEC", help="Default: starter.")]
Voices = Annotated[
    Path | None, Option(metavar="DIR", help="Default: ~/.local/share/stretto/voices.")
]
Lexicon = Annotated[Path | None, Option(metavar="FILE", help="Your own pronunciations.")]
NoGuard = Annotated[
    bool | None, Option("--no-guard", help="Do not retry or refuse runaways, loops and silence.")
]


def settings_from(**flags: Any) -> Settings:
    """A flag that was not given leaves its setting to the variable, or the default."""
    from pydantic import ValidationError

    from stretto.server.settings import Settings

    try:
        return Settings(**{name: v for name, v in flags.items() if v not in (None, (), [])})
    except ValidationError as error:
        problem = error.errors()[0]
        name, message = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        fail(f"--{name.replace('_', '-')} (STRETTO_{name.upper()}): {message}.")


def log_at(level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%X")
    logging.getLogger("stretto").setLevel(level)
    # A download is worth a line.
    logging.getLogger("stretto.models.checkpoints.hub").setLevel(logging.INFO)
    logging.getLogger("huggingface_hub").propagate = False  # it has a handler of its own


@contextmanager
def reporting_errors() -> Iterator[None]:
    from stretto.engine import InputError, LoadError, SynthesisError

    try:
        yield
    except (InputError, LoadError, SynthesisError) as error:
        fail(str(error))


def fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
