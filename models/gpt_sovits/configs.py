"""The config files that people bring: a character's infer_config.json, and tts_infer.yaml."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stretto.models.errors import LoadError, first_line, require_extra
from stretto.models.gpt_sovits.naming import folded, path_parts

MOST_BYTES = 2**20
# The tools that write these files leave the encoding to Windows. They are too short for a
# detector, but they name files, and only the right code page spells those names.
CODE_PAGES = ("gb18030", "cp932", "cp950", "cp949", "cp1252")
LANGUAGES = {
    **dict.fromkeys(("中文", "汉语", "中英混合", "chinese", "zh", "all_zh"), "zh"),
    **dict.fromkeys(("英文", "英语", "english", "en"), "en"),
    **dict.fromkeys(("日文", "日语", "日本語", "日英混合", "japanese", "ja", "jp", "all_ja"), "ja"),
    **dict.fromkeys(("韩文", "韩语", "韩英混合", "한국어", "korean", "ko", "all_ko"), "ko"),
    **dict.fromkeys(("粤语", "粤英混合", "cantonese", "yue", "all_yue"), "yue"),
    **dict.fromkeys(("多语种混合", "auto", ""), "auto"),
    **dict.fromkeys(("多语种混合(粤语)", "auto_yue"), "auto_yue"),
}
JSON_PATH = re.compile(r'(_path"\s*:\s*")([^"\n]*)')
# What editing by hand leaves between the strings: comments, and a comma after the last item.
NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|,(?=\s*+[]}])')
LONE_BACKSLASH = re.compile(r"(\\\\|\\/|\\u[0-9a-fA-F]{4})|\\")


def read_character(path: Path, file_names: set[str]) -> dict[str, Any]:
    """An infer_config.json. The folded names of the files beside it show which code page it has."""
    readings, problem = _readings(path), None
    for text, is_certain in readings:
        if is_certain or _is_borne_out(text, file_names):
            # A Windows path that was typed in has single backslashes.
            text = JSON_PATH.sub(lambda path: path[1] + _escaped(path[2]), text)
            try:
                fields = json.loads(NOT_JSON.sub(lambda found: found[1] or "", text), strict=False)
            except (ValueError, RecursionError) as error:
                problem = problem or f"It is not valid JSON: {error}."
            else:
                if isinstance(fields, dict):
                    return fields
                problem = "It does not hold a JSON object."
    raise LoadError(problem or "Its encoding cannot be told. Save it as UTF-8.")


def read_inference(path: Path) -> dict[str, Path | str]:
    """The section of a tts_infer.yaml that api_v2 would use. A path that is found is a `Path`."""
    require_extra("gpt-sovits", "yaml")
    sections = [_section(path, text) for text, _ in _readings(path)]
    if not sections:
        raise LoadError("Its encoding cannot be told. Save it as UTF-8.")
    return max(sections, key=lambda fields: sum(isinstance(v, Path) for v in fields.values()))


def _section(path: Path, text: str) -> dict[str, Path | str]:
    import yaml

    text = re.sub(r'(?m)(_path:\s*")([^"\n]*)', lambda found: found[1] + _escaped(found[2]), text)
    text = text.expandtabs(2).replace("\xa0", " ")  # as pasting from a web page leaves them
    try:
        sections = yaml.load(text, yaml.BaseLoader)  # every value is a string
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"{getattr(error, 'problem', '')}, at line {mark.line + 1}" if mark else None
        raise LoadError(f"It is not valid YAML: {cause or first_line(error)}.") from error
    section = sections.get("custom") or sections.get("v2") if isinstance(sections, dict) else None
    if not isinstance(section, dict):
        raise LoadError("It is not a tts_infer.yaml: it has no section `custom` or `v2`.")
    return {
        key: (key.endswith("_path") and _locate(value, path)) or value
        for key, value in section.items()
        if isinstance(value, str) and value.strip().lower() not in ("", "null", "~")
    }


def _locate(written: str, config: Path) -> Path | None:
    """Upstream's paths start at its installation, which may since have been moved from Windows."""
    roots, parts = (*config.absolute().parents[:3], Path.cwd()), path_parts(written)
    with suppress(OSError, ValueError, RuntimeError):
        for root in roots:
            if (exact := root / Path(written).expanduser()).exists():
                return exact
    is_absolute = re.match(r"[\\/]|[A-Za-z]:", written)
    endings = (parts[start:] for start in range(len(parts) if is_absolute else 1))
    return next((at for ending in endings for root in roots if (at := _below(root, ending))), None)


def _below(folder: Path, parts: list[str]) -> Path | None:
    try:
        for part in parts:
            alike = (each for each in sorted(folder.iterdir()) if folded(each.name) == part)
            folder = folder / part if part == ".." else next(alike)
    except (OSError, StopIteration):
        return None
    return folder


def _readings(path: Path) -> Iterator[tuple[str, bool]]:
    """Each text that the file could be, and whether that is the only one."""
    try:
        if not path.is_file():
            raise LoadError("It is not a file.")
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise LoadError(f"It cannot be read: {error.strerror}.") from error
    if len(data) > MOST_BYTES:
        raise LoadError(f"It is larger than {MOST_BYTES // 2**20} MiB.")
    try:
        yield data.decode(json.detect_encoding(data)).lstrip("\ufeff"), True
    except UnicodeError:
        for encoding in CODE_PAGES:
            with suppress(UnicodeError):
                yield data.decode(encoding), False


def _is_borne_out(text: str, file_names: set[str]) -> bool:
    """A wrong code page would not spell a file's name or a language's, or look right."""
    text = text.casefold()
    if any(not known.isascii() and known in text for known in (*LANGUAGES, "简介", *file_names)):
        return True
    if not re.search(r"[^\0-\x7f]{2}|[\u3000-\U0010ffff]", text):  # a Western text's accents
        return True
    is_common = len(text.encode("gb2312", "ignore").decode("gb2312")) == len(text)
    return is_common and bool(re.search(r'"(all_)?zh"', text))


def _escaped(path: str) -> str:
    return LONE_BACKSLASH.sub(lambda found: found[1] or "\\\\", path)
