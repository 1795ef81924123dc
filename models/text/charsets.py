"""Decodes a text file in whichever character set it was saved."""

import codecs
import re
import unicodedata

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f]")
_NEWLINE = re.compile("\r{0,2}\n|[\r\x85\u2028\u2029]")
# Other code pages, read as Windows-1252, give rare signs, rows of accents and capitals in mid-word.
_NOT_WESTERN = re.compile(
    "[ƒ†‡ˆ‰‹›˜¤¦¨¬¯¸¶‚]|[À-ÿŠšŽž]{3}|[^\x00-\x7f]{4}|[a-z][À-ÖØ-ÞŽŠŸ]|[^\x00-\x7f][¡¿¢£¥§©±]"
    "|[a-z][¡¿£¥¹³][a-z]|[À-ÿ][¼-¾]|[¼-¾µ×÷][À-ÿ]|(?<![A-Za-zÀ-ÿ])[À-ÿ]{2}(?![A-Za-zÀ-ÿ])"
)
_ADVICE = "Save it as UTF-8."


def decode_text(data: bytes) -> str:
    """The text of a file, with "\\n" for every line ending.

    UTF-8, UTF-16 and UTF-32 are read with or without a byte-order mark. Of the legacy encodings
    only Windows-1252 is, and only if the result looks like Western text: the others cannot be told
    apart, and a wrong guess would be spoken as nonsense. Raises `ValueError` naming the cause.
    """
    text = _decode(data).replace("\ufeff", "").rstrip("\x1a")  # DOS ends a file with Ctrl-Z
    if _CONTROL.search(text):
        raise ValueError(f"The file is not plain text: it has control characters. {_ADVICE}")
    return _NEWLINE.sub("\n", text)


def _decode(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            if (text := _attempt(data, encoding)) is None:
                raise ValueError(f"The file is marked as {encoding.upper()} but is damaged.")
            return text
    text = _attempt(data, "utf-8")
    if text is not None and not _CONTROL.search(text.rstrip("\x1a")):
        return text
    if b"\x00" in data:
        return _unmarked_wide(data) or data.decode("latin-1")  # refused for its control characters
    return _western(data) if text is None else text


def _attempt(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def _unmarked_wide(data: bytes) -> str | None:
    """The right byte order is the one that gives real characters, and most ASCII among them."""
    readings = filter(None, (_attempt(data, encoding) for encoding in _WIDE_ENCODINGS))
    plausible = (
        text
        for text in readings
        if not _CONTROL.search(text)
        and all(unicodedata.category(char) not in ("Cn", "Co") for char in set(text))
    )
    return max(plausible, key=lambda text: sum(map(str.isascii, text)), default=None)


def _western(data: bytes) -> str:
    text = _attempt(data, "cp1252")
    if text is None or _NOT_WESTERN.search(text):
        raise ValueError(
            "The file is not Unicode: it seems to be in a legacy encoding such as GBK, Big5, "
            f"Shift-JIS or EUC-KR, or in a mixture of encodings. {_ADVICE}"
        )
    return text
