"""Decodes a text file in whichever character set it was saved."""

import re

from stretto.models.text.plain import without_terminal_escapes

_UNICODE = (
    "utf-8",
    "utf-8-sig",
    *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be")),
)
_ENCODINGS = ("ascii", *_UNICODE, "cp1252")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f]")
# What UTF-8, Mac Roman, two Chinese characters or a Russian word become, read as Windows-1252.
_MOJIBAKE = re.compile("[ÂÃ][\xa0-\xbf]|â€|[a-z][À-ÖŠŒŽ]|\ufffd|[^\x00-\x7f\xa0“”‘’«»–—…]{4}")
_NEWLINE = re.compile("\r{0,2}\n|[\r\x85\u2028\u2029]")
_ADVICE = "Save it as UTF-8."


def decode_text(data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with "\\n" to end each line.

    A terminal's colour codes are dropped. Raises `ValueError` naming the cause.
    """
    import chardet  # the engine must import without it

    encoding = chardet.detect(
        re.sub(b"[\a\x1a\x1b]", b" ", data),  # or it takes a terminal's codes for binary data
        max_bytes=len(data) + 1,
        compat_names=False,
        include_encodings=_ENCODINGS,
    )["encoding"]
    if encoding is None:
        raise ValueError(f"The file is not plain text. {_ADVICE}")
    try:
        text = data.decode(encoding, "replace" if encoding == "cp1252" else "strict")
    except UnicodeDecodeError:
        raise ValueError(f"The file is damaged: it is not all {encoding}. {_ADVICE}") from None
    if encoding == "cp1252" and _MOJIBAKE.search(text):
        raise ValueError(
            "The file is not Unicode: it is in a legacy encoding such as GBK, Big5, Shift-JIS or "
            f"EUC-KR, or mixes encodings. {_ADVICE}"
        )
    text = text.replace("\ufeff", "").rstrip("\x1a")  # DOS ends a file with Ctrl-Z
    text = without_terminal_escapes(text)
    if _CONTROL.search(text):
        raise ValueError(f"The file is not plain text: it has control characters. {_ADVICE}")
    return _NEWLINE.sub("\n", text)
