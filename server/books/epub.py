"""Reads an EPUB 2 or 3: its spine in order, divided as its table of contents divides it.

The file is untrusted. Nothing is extracted or fetched, and every size has a limit.
"""

from __future__ import annotations

import io
import posixpath
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urldefrag
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from stretto.models.text.charsets import decode_text
from stretto.models.text.clean import without_markup
from stretto.server.books import css, xhtml
from stretto.server.books.document import Block, Document, Kind, Section
from stretto.server.books.plain import CHAPTER

MAX_DIRECTORY_BYTES = 4 * 2**20  # of the zip's list of files, which is about 40,000 of them
MAX_INDEX_BYTES = 4 * 2**20  # of the package file, the table of contents, or a style sheet
MAX_UNPACKED_BYTES = 32 * 2**20  # of all that is read; pictures and fonts are not

_CONTAINER, _ENCRYPTION = "META-INF/container.xml", "META-INF/encryption.xml"
_NCX = "application/x-dtbncx+xml"

_Starts = dict[tuple[str, str], str]  # titles, by the page and anchor where each starts


class _Item(NamedTuple):
    path: str
    media_type: str
    properties: list[str]


class _LimitedFile(io.BufferedReader):
    """`zipfile` reads its whole directory in one call, before it can be asked for its size."""

    opened = False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.opened and (size or 0) > MAX_DIRECTORY_BYTES:
            raise ValueError(f"Its list of files is over {MAX_DIRECTORY_BYTES >> 20} MiB.")
        return super().read(size)


class _Archive:
    def __init__(self, file: _LimitedFile) -> None:
        self._zip = zipfile.ZipFile(file)
        file.opened = True
        self._unpacked = 0
        self.names = set(self._zip.namelist())

    def data(self, name: str, limit: int) -> bytes:
        if name not in self.names:
            raise ValueError(f"It has no {name[:100]!r}.")
        info = self._zip.getinfo(name)
        self._unpacked += info.file_size
        if self._unpacked > MAX_UNPACKED_BYTES:
            raise ValueError(f"Its pages unpack to over {MAX_UNPACKED_BYTES >> 20} MiB.")
        if info.file_size > limit:
            raise ValueError(f"{name[:100]!r} unpacks to over {limit >> 20} MiB.")
        # The other methods, which EPUB forbids, unpack without regard to the size that was asked.
        is_plain = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not is_plain or info.flag_bits & 1:
            raise ValueError(f"{name[:100]!r} has a password, or is packed as no EPUB may be.")
        with self._zip.open(info) as member:
            return member.read(info.file_size + 1)

    def text(self, name: str, limit: int = MAX_UNPACKED_BYTES) -> str:
        data = self.data(name, limit)
        try:
            return decode_text(data)
        except ValueError as error:
            raise ValueError(f"In {name[:100]!r}: {error}") from None

    def xml(self, name: str) -> Element:
        text = self.text(name, MAX_INDEX_BYTES)
        if "<!ENTITY" in text:
            raise ValueError(f"{name[:100]!r} declares XML entities, which are not read.")
        try:
            return ElementTree.fromstring(xhtml.with_xml_entities(text).lstrip())
        except ElementTree.ParseError as error:
            raise ValueError(f"{name[:100]!r} is not valid XML: {error}.") from None


def read(path: Path) -> Document:
    """Raises `ValueError` naming the cause."""
    try:
        with _LimitedFile(io.FileIO(path)) as file:
            return _book(_Archive(file))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError("It is damaged, or is not an EPUB.") from error


def _book(archive: _Archive) -> Document:
    root = archive.xml(_CONTAINER).find(".//{*}rootfile[@full-path]")
    if root is None:
        raise ValueError(f"{_CONTAINER} names no package file.")
    package = archive.xml(base := root.attrib["full-path"])
    items = {
        item.get("id"): _Item(
            _target(base, item.get("href", ""))[0],
            item.get("media-type", ""),
            item.get("properties", "").split(),
        )
        for item in package.iterfind(".//{*}manifest/{*}item")
    }
    pages = []
    for reference in package.iterfind(".//{*}spine/{*}itemref"):
        if not (item := items.get(reference.get("idref"))):
            raise ValueError("Its spine lists a page that its manifest does not.")
        is_text = "html" in item.media_type or "xml" in item.media_type
        if is_text and reference.get("linear") != "no" and "nav" not in item.properties:
            pages.append(item.path)
    if _encrypted(archive) & set(pages):
        raise ValueError("It is encrypted (DRM).")
    title, author = (_words(package.find(f".//{{*}}{name}")) for name in ("title", "creator"))
    starts = _chapter_starts(*_contents(archive, list(items.values())))
    return Document(_sections(archive, pages, starts, title), title, author)


def _sections(archive: _Archive, pages: list[str], starts: _Starts, title: str) -> list[Section]:
    """With no table of contents, each page is a chapter, named by its first heading."""
    sections = [Section(title)]
    is_listed = not {page for page, _ in starts}.isdisjoint(pages)
    sheets: dict[str, list[css.Rule]] = {}

    def linked(base: str, link: str) -> list[css.Rule]:
        """A style sheet that the book lacks hides nothing."""
        name, _ = _target(base, link)
        if name in archive.names and name not in sheets:
            sheets[name] = []  # for one that imports itself
            sheets[name] = css.rules(archive.data(name, MAX_INDEX_BYTES), partial(linked, name))
        return sheets.get(name, [])

    for page in pages:
        try:
            parts = xhtml.read(archive.text(page), partial(linked, page))
        except xhtml.UnfinishedError:
            raise ValueError(f"{page[:100]!r} has a tag or comment that never ends.") from None
        except RecursionError:
            raise ValueError(f"{page[:100]!r} or its style is nested too deeply.") from None
        if not is_listed:
            texts = (p.text for p in parts if isinstance(p, Block) and p.kind is Kind.HEADING)
            sections.append(Section(without_markup(next(texts, ""))))
        for part in ("", *parts):
            if isinstance(part, Block):
                sections[-1].blocks.append(part)
            elif (page, part) in starts:
                sections.append(Section(starts.pop((page, part))))
    return sections


def _contents(archive: _Archive, items: list[_Item]) -> tuple[_Starts, _Starts]:
    """The first two levels of the table of contents."""
    nav = next((item.path for item in items if "nav" in item.properties), None)
    ncx = next((item.path for item in items if item.media_type == _NCX), None)
    levels: tuple[_Starts, _Starts] = ({}, {})
    if nav:
        lists = archive.xml(nav).findall(".//{*}nav")
        tocs = [each for each in lists if "toc" in " ".join(each.attrib.values()).split()] or lists
        for depth, level in enumerate(levels if tocs else (), start=1):
            for link in tocs[0].iterfind("." + "/{*}ol/{*}li" * depth + "/{*}a[@href]"):
                level[_target(nav, link.attrib["href"])] = _words(link)
    elif ncx:
        root = archive.xml(ncx)
        for depth, level in enumerate(levels, start=1):
            for point in root.iterfind("{*}navMap" + "/{*}navPoint" * depth):
                if (target := point.find("{*}content[@src]")) is not None:
                    level[_target(ncx, target.attrib["src"])] = _words(point.find("{*}navLabel"))
    return levels


def _chapter_starts(top: _Starts, nested: _Starts) -> _Starts:
    """A nested entry may be a chapter of a part, or only a section of a chapter."""
    starts, pages = dict(top), {page for page, _ in top}
    for (page, anchor), title in nested.items():
        if len(top) < 2 or page not in pages or CHAPTER.match(title):
            starts[page, anchor] = title
            pages.add(page)
    return starts


def _encrypted(archive: _Archive) -> set[str]:
    """Fonts may be, in a book that can be read."""
    if _ENCRYPTION not in archive.names:
        return set()
    references = archive.xml(_ENCRYPTION).iterfind(".//{*}CipherReference")
    return {_target("", reference.get("URI", ""))[0] for reference in references}


def _target(base: str, link: str) -> tuple[str, str]:
    """The archive's name for what a link in the file `base` points to, and the anchor in it."""
    path, anchor = map(unquote, urldefrag(link))
    return posixpath.normpath(posixpath.join(posixpath.dirname(base), path)), anchor


def _words(element: Element | None) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())
