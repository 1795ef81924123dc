"""The blocks of one page of an EPUB."""

from __future__ import annotations

import html
import re
from collections import Counter
from html.entities import name2codepoint
from html.parser import HTMLParser
from typing import Literal
from xml.etree.ElementTree import Element, SubElement

from stretto.models.text.tables import word_set
from stretto.server.books import css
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


def read(page: str, linked: css.Linked = lambda _: []) -> list[Block | str]:
    """In order, the blocks and the ids that links could point to."""
    parser, blocks = _Parser(), _Blocks()
    page = _MARKED_SECTION.sub("<!x", page)  # as a comment, where the parser would fail
    parser.feed(page + "<p></p>")  # `close` takes quadratic time over tags that never end
    unread = css.hidden(parser.root, linked)
    for element in parser.root.iter():
        if element not in unread and _is_unread(element):
            unread.update(element.iter())
    if parser.rawdata or parser.unclosed & unread:
        raise UnfinishedError
    for event, element, data in parser.events:
        if event == "start":
            blocks.start(element, is_read=element not in unread)
        elif element not in unread:
            blocks.end(element.tag) if event == "end" else blocks.add(data)
    return blocks.parts


def with_xml_entities(text: str) -> str:
    """With numbers for HTML's named entities, such as &nbsp;, which XML does not know."""
    return re.sub(
        r"&(\w{2,8});",
        lambda name: f"&#{name2codepoint[name[1]]};" if name[1] in name2codepoint else name[0],
        text,
    )


def _is_unread(element: Element) -> bool:
    roles = f"{element.get('epub:type', '')} {element.get('role', '')}".replace("doc-", "").split()
    return element.tag in _UNREAD or "hidden" in element.attrib or bool(_UNREAD_ROLES & set(roles))


class _Parser(HTMLParser):
    """Builds a tree for CSS to match, and lists each tag and text with the element it is of."""

    def __init__(self) -> None:
        super().__init__()
        self.root = Element("page")
        self.events: list[tuple[Literal["start", "end", "text"], Element, str]] = []
        self.unclosed: set[Element] = set()
        self._open = [self.root]
        self._open_tags = Counter[str]()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = SubElement(self._open[-1], tag, {name: value or "" for name, value in attrs})
        if "epub:type" in element.attrib:
            element.set("{epub}type", element.attrib["epub:type"])  # for [epub|type] in CSS
        self.events.append(("start", element, ""))
        if tag not in _VOID:
            self._open.append(element)
            self._open_tags[tag] += 1
            self.unclosed.add(element)

    def handle_endtag(self, tag: str) -> None:
        """It also ends whatever was left open inside it."""
        while self._open_tags[tag]:
            element = self._open.pop()
            self._open_tags[element.tag] -= 1
            if element.tag == tag:
                self.unclosed.remove(element)
                self.events.append(("end", element, ""))
                return

    def handle_data(self, data: str) -> None:
        element = self._open[-1]
        element.text = element.text or data  # a style sheet, or enough for :empty
        self.events.append(("text", element, data))

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))


class _Blocks:
    def __init__(self) -> None:
        self.parts: list[Block | str] = []
        self._text: list[str] = []
        self._kind = Kind.PARAGRAPH
        self._inside: set[str] = set()  # of "sup" and "a", which together make a note's mark

    def start(self, element: Element, *, is_read: bool) -> None:
        tag, values = element.tag, element.attrib
        if tag in _BLOCKS or tag == "hr":
            self._end_block()
        self.parts += filter(None, [values.get("id"), values.get("name") if tag == "a" else None])
        if not is_read:
            return
        if tag in _HEADINGS:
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

    def end(self, tag: str) -> None:
        if tag in _BLOCKS:
            self._end_block()
            self._kind = Kind.PARAGRAPH if tag in _HEADINGS else self._kind
        elif tag in _SPEECH_TAGS - {"break"}:
            self._text.append(f"</{tag}>")
        else:
            self._inside.discard(tag)

    def add(self, data: str) -> None:
        """A tag that the page shows its reader is text, and no markup."""
        if "sup" in self._inside and _RAISED_NUMBER.fullmatch(data):
            data = "" if "a" in self._inside else data.translate(_AS_SUPERSCRIPT)
        if self._text or data.strip():
            self._text.append(_TAG_LIKE.sub("&lt;", data))

    def _end_block(self) -> None:
        if text := " ".join("".join(self._text).split()):
            self.parts.append(Block(self._kind, text))
        self._text = []
        self._inside.clear()
