"""Settings from a model's config, checked before anything is built from them.

A key with dots, such as `model.n_layer`, goes down through sections.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from stretto.models.errors import LoadError

Config = dict[str, Any]
LARGEST_SIZE, LONGEST_LIST = 2**20, 16


def read_json(path: Path) -> Config:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{path} is not valid JSON: {error}. Download it again.") from error
    if not isinstance(fields, dict):
        raise LoadError(f"{path} does not hold a JSON object.")
    return fields


def setting(config: Any, key: str) -> Any:
    for name in key.split("."):
        if not isinstance(config, dict) or name not in config:
            raise LoadError(f"The config lacks {key}.")
        config = config[name]
    return config


def section_in(config: Config, key: str, *, optional: bool = False) -> Config:
    section = {} if optional and config.get(key) is None else config.get(key)
    if not isinstance(section, dict):
        raise LoadError(f"The config has no section {key}.")
    return section


def size_in(config: Config, key: str, most: int = LARGEST_SIZE) -> int:
    if type(size := setting(config, key)) is not int or not 0 < size <= most:
        raise LoadError(f"The config's {key} is not a whole number from 1 to {most}.")
    return size


def sizes_in(config: Config, key: str, least: int = 1, most: int = LARGEST_SIZE) -> tuple[int, ...]:
    sizes = list_in(config, key)
    if not all(type(size) is int and least <= size <= most for size in sizes):
        raise LoadError(f"The config's {key} must hold whole numbers from {least} to {most}.")
    return sizes


def list_in(config: Config, key: str) -> tuple[Any, ...]:
    items = setting(config, key)
    if not isinstance(items, list | tuple) or not 0 < len(items) <= LONGEST_LIST:
        raise LoadError(f"The config's {key} is not a short list.")
    return tuple(items)


def positive_in(config: Config, key: str) -> float:
    if not isinstance(value := setting(config, key), int | float) or not 0 < value < 1e30:
        raise LoadError(f"The config's {key} is not a positive number.")
    return float(value)


def require(config: Config, **wanted: object) -> None:
    """For settings that would change the result, and that no tensor's shape would give away."""
    for key, value in wanted.items():
        if config.get(key, value) != value:
            raise LoadError(f"The config's {key} is not {value}, and no other is supported.")
