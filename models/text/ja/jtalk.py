"""Open JTalk, through either pyopenjtalk or pyopenjtalk-plus, made safe to call from a server."""

import logging
import os
import re
import threading
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType
from typing import Any

from stretto.models.errors import InputError
from stretto.models.text.cjk.characters import unreadable
from stretto.models.text.once import once
from stretto.models.text.plain import IDEOGRAPHS

# Open JTalk copies a word's reading into a buffer of 1,024 bytes without checking its length.
MOST_CHARACTERS = 100

logger = logging.getLogger(__name__)

_lock = threading.Lock()
_KANJI = re.compile(f"[{IDEOGRAPHS}]")
_PAUSE = "、"
_READINGS = {"〇": "マル", "〆": "シメ", "ヶ": "ケ", "ヵ": "カ"}


def labels(text: str) -> list[str]:
    """A full-context label for each phone of at most `MOST_CHARACTERS` characters."""
    jtalk = _library()
    with _lock:
        words = _sayable(jtalk.run_frontend(text))
        return jtalk.make_label(words) if words else []


def _sayable(words: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Removes what Open JTalk would print a warning for, and refuses kanji that it would skip.

    The warnings come from C, so they could be hidden only by taking stderr from every thread.
    """
    kept: list[dict[str, Any]] = []
    for word in words:
        if word["pron"] == _PAUSE:
            if kanji := _KANJI.search(word["string"]):
                raise unreadable(kanji[0], "Japanese")
            word |= dict.fromkeys(("pos_group1", "pos_group2", "pos_group3"), "*")
            if reading := "".join(_READINGS.get(char, "") for char in word["string"]):
                word |= {"pron": reading, "mora_size": len(reading), "pos": "フィラー"}
        if not kept or kept[-1]["pron"] == _PAUSE:
            word["pron"] = word["pron"].lstrip("ー’" + _PAUSE)
        if word["pron"]:
            kept.append(word)
    return kept


@once
def _library() -> ModuleType:
    import pyopenjtalk

    # Plain pyopenjtalk would download its dictionary on first use.
    if not (Path(os.fsdecode(pyopenjtalk.OPEN_JTALK_DICT_DIR)) / "sys.dic").is_file():
        raise InputError(
            "This server cannot read Japanese, because pyopenjtalk has no dictionary. Set "
            "OPEN_JTALK_DICT_DIR to an open_jtalk_dic_utf_8-1.11 folder, or install "
            "pyopenjtalk-plus in place of pyopenjtalk and leave the variable unset.",
            "language",
        )
    name = "pyopenjtalk-plus" if any(distributions(name="pyopenjtalk-plus")) else "pyopenjtalk"
    logger.info("Japanese is read with %s %s.", name, pyopenjtalk.__version__)
    return pyopenjtalk
