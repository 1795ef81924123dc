"""Removes tags that are not words: HTML, XML, and chat models' control tokens and citations."""

import re

from stretto.models.text.tables import any_of, word_set

_BLOCKS = word_set(
    """
    p br hr pre div li ul ol dl dt dd h1 h2 h3 h4 h5 h6 table thead tbody tfoot tr caption title
    blockquote section article aside header footer nav main figure figcaption details summary
    """
)
_CELLS = word_set("td th")
_INLINE = word_set(
    """
    a b i u s q em strong code span sub sup font small big mark del ins strike tt kbd samp var abbr
    cite dfn bdi bdo wbr nobr ruby rb
    """
)
_OTHERS = word_set(
    """
    html head body center label button img speak break emphasis prosody voice phoneme say-as think
    thinking thought reasoning reflection answer response output result final assistant user system
    bos eos pad unk
    """
)
_KNOWN = _BLOCKS | _CELLS | _INLINE | _OTHERS

_VALUE = r"""=\s*+(?:"[^"<>]*+"|'[^'<>]*+'|[^\s"'<>]++)"""
_FLAG = any_of(word_set("async checked controls defer disabled hidden open required selected"))
TAG = re.compile(
    r"<(?P<closing>/)?(?P<name>[A-Za-z][\w:-]*+)"
    rf"(?P<attributes>(?:{_VALUE})?(?:\s++(?:[\w:-]++\s*+{_VALUE}|{_FLAG}))*+\s*+/?)>"
)
_HIDDEN = re.compile(
    r"<!--(?:(?!-->|<!--).)*+-->|<[!?][A-Za-z][^<>]*+>|(?i:<(script|style)\b[^<>]*+>[^<]*+</\1>)",
    re.S,
)
_CONTROL_TOKEN = re.compile(
    r"(?:<\|(?:im_start|start_header_id|start)\|>|<start_of_turn>)(?:system|user|assistant|model)\b"
    r"|<\|[\w ]{1,40}+\|>|\[/?(?:INST|THINK)\]|<</?SYS>>"
)
CITATION = re.compile(
    r"【[\d:]++†[^【】]*+】|\[(?:cite|citation|source|doc|web)(?:_start|_end|:? ?\d[\d, -]*+)\]"
    r"|:?contentReference\[\w++:\d++\](?:\{index=\d++\})?|\ue200\w*cite[^\ue200\ue201]*+\ue201"
)
# Brackets around a key, a placeholder, an address or a type: <Enter>, List<String>.
_BRACKETED = re.compile(
    r"(?<![A-Za-z\d])<<?(?=[^\W\d])([^<>\n]{1,200}+)(?<! )>>?(?!\d)"
    r"|<([A-Za-z][\w, ]++)(?<! )>(?!\w)"
)
_QUOTED_TAG = re.compile(r"`</?([A-Za-z][\w:-]*+) ?/?>`")  # it is spoken of, so its name is a word
_RAISED = re.compile(r"<sup>(\d{1,3})</sup>")
_AS_SUPERSCRIPT = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def with_superscripts(text: str) -> str:
    """`<sup>2</sup>` as ², which may be a power or a footnote."""
    return _RAISED.sub(lambda match: match[1].translate(_AS_SUPERSCRIPT), text)


def without_tags(text: str) -> str:
    """A block's tag leaves a blank line, and a table cell's a bar."""
    if "<" not in text and "[" not in text:
        return text
    text = _QUOTED_TAG.sub(r"\1", text)
    return TAG.sub(_in_place_of, _CONTROL_TOKEN.sub(" ", _HIDDEN.sub(" ", text)))


def unbracketed(text: str) -> str:
    return _BRACKETED.sub(lambda match: f" {match[1] or match[2]} ", text)


def _in_place_of(tag: re.Match[str]) -> str:
    name, text = tag["name"].lower(), tag.string
    if not (tag["closing"] or tag["attributes"] or name in _KNOWN or "_" in name):
        is_closed = text.find(f"</{tag['name']}>", tag.end(), tag.end() + 2000) >= 0
        return " " if is_closed else tag[0]
    if name in _BLOCKS:
        return "\n\n"
    if name in _CELLS:
        return " | " if tag["closing"] else " "
    return "" if name in _INLINE and not text.startswith("<", tag.end()) else " "
