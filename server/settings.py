"""The server's settings: flags first, then STRETTO_* variables, then these defaults."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, DirectoryPath, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from stretto.engine import Engine
from stretto.models.registry import DEFAULT_MODEL, files_in

ORIGIN = re.compile(r"\*|[a-z][a-z\d+.-]*://[^/?#*@\s]+", re.ASCII)
INSTALLED_STARTER = Path(sys.prefix) / "share/stretto/starter"  # the Docker images have one


def default_voices() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "stretto/voices"


def _at_home(path: object) -> object:
    """No shell expands the `~` of a variable in a file, or of `--voices=~/voices`."""
    return os.path.expanduser(path) if isinstance(path, str | Path) else path  # noqa: PTH111


AT_HOME = BeforeValidator(_at_home)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STRETTO_", env_ignore_empty=True)

    model: Annotated[list[str], NoDecode] = [DEFAULT_MODEL]
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    device: str = "auto"
    dtype: str = "auto"
    max_batch: int | None = Field(None, ge=1)
    max_queue: int = Field(256, ge=0)
    max_connections: int = Field(4096, ge=1)
    grace: float = Field(25, ge=0, le=86_400)
    memory: ByteSize | None = None
    models_dir: Annotated[Path, AT_HOME] | None = None
    voices: Annotated[Path, AT_HOME] = Field(default_factory=default_voices)
    clip_dir: Annotated[list[Annotated[DirectoryPath, AT_HOME]], NoDecode] = []
    lexicon: Annotated[Path, AT_HOME] | None = None
    default_voice: str | None = None
    cors_origin: Annotated[list[str], NoDecode] = []
    api_key: SecretStr | None = Field(None, min_length=1)
    no_guard: bool = False

    @field_validator("model", "clip_dir", "cors_origin", mode="before")
    @classmethod
    def _split_variable(cls, value: object) -> object:
        """A variable separates its items with semicolons, as a spec may itself hold commas."""
        if isinstance(value, str):
            return [part.strip() for part in value.split(";") if part.strip()]
        return value

    @field_validator("model")
    @classmethod
    def _distinct_names(cls, entries: list[str]) -> list[str]:
        names = [name_and_spec(entry)[0] for entry in entries]
        if not names or len(set(names)) < len(names):
            raise ValueError("each model needs a name of its own: write NAME=SPEC")
        return entries

    @field_validator("cors_origin")
    @classmethod
    def _as_browsers_spell_them(cls, entries: list[str]) -> list[str]:
        origins = [entry.strip().lower().removesuffix("/") for entry in entries]
        if not all(map(ORIGIN.fullmatch, origins)):
            raise ValueError("write a scheme and a host, such as http://localhost:3000, or *")
        return [re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", each) for each in origins]

    @field_validator("memory")
    @classmethod
    def _with_a_unit(cls, size: ByteSize | None) -> ByteSize | None:
        if size is not None and size < 2**20:
            raise ValueError("a bare number is bytes: write a size such as 6GiB")
        return size

    @field_validator("api_key", mode="before")
    @classmethod
    def _without_line_ending(cls, key: object) -> object:
        """A key that came from a file has one, and no header could."""
        return key.strip() if isinstance(key, str) else key

    def engine(self) -> Engine:
        return Engine(
            dict(map(name_and_spec, self.model)),
            device=self.device,
            dtype=self.dtype,
            max_batch=self.max_batch,
            max_queue=self.max_queue,
            memory=self.memory,
            guard=not self.no_guard,
            models_dir=self.models_dir,
            lexicon=self.lexicon,
        )


def name_and_spec(entry: str) -> tuple[str, str]:
    """Split `[NAME=]SPEC`. An installed copy of the starter takes the place of the hub's."""
    name, spec = _split(entry)
    installed = spec.lower() == DEFAULT_MODEL and INSTALLED_STARTER.is_dir()
    return name, str(INSTALLED_STARTER) if installed else spec


def _split(entry: str) -> tuple[str, str]:
    """The name defaults to the folder's, the last file's or the known name."""
    folder = Path(entry).expanduser()
    if entry and folder.is_dir():
        return folder.resolve().name, entry
    name, equals, spec = entry.partition("=")
    files = files_in(entry)
    # The names of the base checkpoints have "=" in them.
    if equals and name and not files[0].is_file():
        return name, spec
    if len(files) > 1 or (files and files[0].is_file()):
        return files[-1].stem, entry
    return entry.partition("@")[0], entry
