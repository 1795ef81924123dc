"""Reads a checkpoint's HyperPyYAML as plain data. Its tags name code, and none of that is run."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from stretto.models.errors import LoadError
from stretto.models.text.charsets import decode_text

MOST_BYTES = 2**18
_NAME = re.compile(r"<(\w+)>")
_EXPONENT = re.compile(r"[-+]?\d+(?:\.\d*)?[eE][-+]?\d+")  # a string, to YAML 1.1


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"It is over the limit of {MOST_BYTES >> 10} KiB.")
        return decode_text(data)
    except (OSError, ValueError) as error:
        raise LoadError(f"{path} cannot be read. {error}") from error


def read_yaml(path: Path, *entries: str) -> dict[str, Any]:
    """These top-level entries, with references resolved and tags dropped."""
    import yaml

    def plain(node: yaml.Node) -> Any:
        if id(node) not in done:  # or a few aliases could stand for billions of values
            done[id(node)] = convert(node)
        return done[id(node)]

    def convert(node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {str(key.value): plain(value) for key, value in node.value}
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        if node.tag == "!ref":
            factors = [factor(part.strip()) for part in node.value.split("*")]
            if len(factors) > 1 and not all(isinstance(each, int | float) for each in factors):
                raise ValueError(f"{node.value} is not a product of numbers.")
            return factors[0] if len(factors) == 1 else math.prod(factors)
        if node.tag.startswith("!"):
            return node.value
        if _EXPONENT.fullmatch(node.value) and not node.style:
            return float(node.value)
        return yaml.SafeLoader("").construct_object(node)

    def factor(text: str) -> Any:
        return plain(top[name[1]]) if (name := _NAME.fullmatch(text)) else yaml.safe_load(text)

    done: dict[int, Any] = {}
    try:
        root = yaml.compose(read_text(path), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("It holds no settings.")
        top = {str(key.value): value for key, value in root.value}
        return {entry: plain(top[entry]) for entry in entries}
    except KeyError as error:
        raise LoadError(f"{path} lacks the entry {error}.") from error
    except RecursionError as error:
        raise LoadError(f"{path} has an entry that refers to itself.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise LoadError(f"{path} cannot be read. {error}") from error
