"""The blocks of one page of an EPUB."""

from __future__ import annotations

import html
import re
from html.entities import name2codepoint
from html.parser import HTMLParser

from stretto.models.text.tables import word_set
from stretto.server.books.document import Block, Kind

_HEADINGS = word_set("h1 h2 h3 h4 h5 h6")
_BLOCKS = _HEADINGS | word_set(
    """
    p div li dt dd tr pre blockquote section article aside header footer figure figcaption caption
    table ul ol body address center
    """
)
_VOID = word_set("br hr img meta link input col area source track wbr embed base")
_UNREAD = word_set("head title script style rt rp template desc annotation annotation-xml")
# Values of epub:type, and of role without its "doc-".
_UNREAD_ROLES = word_set("pagebreak noteref backlink toc landmarks page-list")
_SPEECH_TAGS = word_set("voice break prosody say-as spell")  # these go on to the engine
_MARKED_SECTION = re.compile(r"<!\[(?!CDATA\[)")
_RAISED_NUMBER = re.compile(r"\s*+\[?[-−]?\d[\d,–-]*+\]?\s*+")
_AS_SUPERSCRIPT = str.maketrans("0123456789-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻", "[]")
_TAG_LIKE = re.compile("<(?=[A-Za-z/!?])")


class UnfinishedError(ValueError):
    """The page ends inside a tag, a comment, or an element that is not read."""


def read(page: str) -> list[Block | str]:
    """In order, the blocks and the ids that links could point to."""
    parser = _Parser()
    page = _MARKED_SECTION.sub("<!x", page)  # as a comment, where the parser would fail
    parser.feed(page + "<p>")  # `close` takes quadratic time over tags that never end
    if parser.rawdata or parser.is_skipping:
        raise UnfinishedError
    return parser.parts


def with_xml_entities(text: str) -> str:
    """With numbers for HTML's named entities, such as &nbsp;, which XML does not know."""
    return re.sub(
        r"&(\w{2,8});",
        lambda name: f"&#{name2codepoint[name[1]]};" if name[1] in name2codepoint else name[0],
        text,
    )


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Block | str] = []
        self._text: list[str] = []
        self._kind = Kind.PARAGRAPH
        self._unread, self._depth = "", 0  # the element that is being skipped, and its nesting
        self._inside: set[str] = set()  # of "sup" and "a", which together make a note's mark

    @property
    def is_skipping(self) -> bool:
        return bool(self._depth)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        roles = f"{values.get('epub:type', '')} {values.get('role', '')}".replace("doc-", "")
        is_unread = tag in _UNREAD or "hidden" in values or _UNREAD_ROLES & set(roles.split())
        if not self._depth and (tag in _BLOCKS or tag == "hr"):
            self._end_block()
        self.parts += filter(None, [values.get("id"), values.get("name") if tag == "a" else None])
        if self._depth:
            self._depth += tag == self._unread
        elif is_unread:
            self._unread, self._depth = tag, tag not in _VOID
        elif tag in _HEADINGS:
            self._kind = Kind.HEADING
        elif tag == "sup" or (tag == "a" and "href" in values):
            self._inside.add(tag)
        elif tag == "hr":
            self.parts.append(Block(Kind.SCENE_BREAK))
        elif tag == "br" and self._kind is Kind.HEADING:
            self._end_block()
        elif tag in ("br", "td", "th"):
            self._text.append(", " if tag != "br" and self._text else " ")
        elif tag in _SPEECH_TAGS:
            written = "".join(f' {name}="{html.escape(value)}"' for name, value in values.items())
            self._text.append(f"<{tag}{written}{'/' * (tag == 'break')}>")

    def handle_endtag(self, tag: str) -> None:
        if self._depth:
            self._depth -= tag == self._unread
        elif tag in _BLOCKS:
            self._end_block()
            self._kind = Kind.PARAGRAPH if tag in _HEADINGS else self._kind
        elif tag in _SPEECH_TAGS - {"break"}:
            self._text.append(f"</{tag}>")
        else:
            self._inside.discard(tag)

    def handle_data(self, data: str) -> None:
        """A tag that the page shows its reader is text, and no markup."""
        if "sup" in self._inside and _RAISED_NUMBER.fullmatch(data):
            data = "" if "a" in self._inside else data.translate(_AS_SUPERSCRIPT)
        if not self._depth and (self._text or data.strip()):
            self._text.append(_TAG_LIKE.sub("&lt;", data))

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def _end_block(self) -> None:
        if text := " ".join("".join(self._text).split()):
            self.parts.append(Block(self._kind, text))
        self._text = []
        self._inside.clear()
