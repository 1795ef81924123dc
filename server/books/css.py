"""Which elements of a page its style sheets hide."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import cssselect2
import tinycss2

_PROPERTIES = ("display", "visibility")
_INLINE = (1 << 20,)  # the specificity of a style attribute, which is above any selector's


class Declaration(NamedTuple):
    name: str
    value: str
    important: bool


class Rule(NamedTuple):
    selector: Any
    declarations: tuple[Declaration, ...]


Linked = Callable[[str], list[Rule]]  # the rules of the style sheet that a link leads to


def rules(sheet: bytes, linked: Linked) -> list[Rule]:
    """Those that can hide or show an element. Of a rule imported twice, the later counts."""
    found = list(_rules(tinycss2.parse_stylesheet_bytes(sheet)[0], linked))
    return [*dict.fromkeys(reversed(found))][::-1]


def hidden(root: Element, linked: Linked) -> set[Element]:
    """By `display`, which hides all that is inside, or by `visibility`, which a child can undo."""
    matcher = cssselect2.Matcher()
    for rule in _rules_of_page(root, linked):
        matcher.add_selector(*rule)
    removed: set[Element] = set()
    invisible: set[Element] = set()
    for node in cssselect2.ElementWrapper.from_html_root(root).iter_subtree():
        element, parent = node.etree_element, node.parent and node.parent.etree_element
        blocks = [(weight, block) for weight, _, pseudo, block in matcher.match(node) if not pseudo]
        blocks.append((_INLINE, _declarations(element.get("style", ""))))
        ranked = [((each.important, weight), each) for weight, block in blocks for each in block]
        style = {each.name: each.value for _, each in sorted(ranked, key=lambda pair: pair[0])}
        if element is root:  # It only holds the page, so no rule is meant for it.
            continue
        if parent in removed or style.get("display") == "none":
            removed.add(element)
        visibility = style.get("visibility")
        is_inherited = parent in invisible and visibility not in ("visible", "initial")
        if is_inherited or visibility in ("hidden", "collapse"):
            invisible.add(element)
    return removed | invisible


def _rules_of_page(root: Element, linked: Linked) -> Iterator[Rule]:
    for element in root.iter():
        is_link = element.tag == "link" and element.get("rel", "").lower().split() == ["stylesheet"]
        if is_link and _applies(element.get("media", "")):
            yield from linked(element.get("href", ""))
        elif element.tag == "style" and _applies(element.get("media", "")):
            sheet = (element.text or "").replace("<![CDATA[", "").replace("]]>", "")
            yield from rules(sheet.encode(), linked)


def _rules(nodes: Iterable[Any], linked: Linked) -> Iterator[Rule]:
    for node in nodes:
        if node.type == "qualified-rule" and (declarations := _declarations(node.content)):
            # A browser drops a bad selector too. Not all are a SelectorError.
            with suppress(cssselect2.SelectorError, AttributeError, SyntaxError):
                for selector in cssselect2.compile_selector_list(node.prelude, {"epub": "epub"}):
                    yield Rule(selector, declarations)
        elif node.type == "at-rule" and node.lower_at_keyword == "media":
            if _applies(tinycss2.serialize(node.prelude)):
                yield from _rules(tinycss2.parse_rule_list(node.content or []), linked)
        elif node.type == "at-rule" and node.lower_at_keyword == "import":
            link, *media = _significant(node.prelude) or [node]
            link = next(iter(_significant(getattr(link, "arguments", []))), link)  # of url("...")
            if link.type in ("string", "url") and _applies(tinycss2.serialize(media)):
                yield from linked(link.value)


def _declarations(block: str | list[Any]) -> tuple[Declaration, ...]:
    return tuple(
        Declaration(each.lower_name, _words(each.value), each.important)
        for each in tinycss2.parse_blocks_contents(block)
        if each.type == "declaration" and each.lower_name in _PROPERTIES
    )


def _words(tokens: list[Any]) -> str:
    return " ".join(token.serialize() for token in _significant(tokens)).lower()


def _significant(tokens: list[Any]) -> list[Any]:
    return [token for token in tokens if token.type not in ("whitespace", "comment")]


def _applies(media: str) -> bool:
    """Whether a media query holds on every screen. Those for print, a Kindle or a width do not."""
    for query in media.lower().split(","):
        words = [word for word in query.split() if word != "only"] or ["all"]
        is_negated = words[0] == "not"
        if len(words) == 1 + is_negated and (words[-1] in ("all", "screen")) != is_negated:
            return True
    return False
