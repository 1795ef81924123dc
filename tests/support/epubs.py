"""Writes small EPUBs."""

import zipfile
from urllib.parse import quote

CONTAINER = """<?xml version="1.0"?>
<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container" version="1.0"><rootfiles>
<rootfile full-path="OPS/book.opf" media-type="application/oebps-package+xml"/>
</rootfiles></container>"""
PAGE = """<?xml version="1.0" encoding="UTF-8"?><!DOCTYPE html>
<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops">
<head><title>Unread</title><style>p {{ margin: 0 }}</style></head><body>{}</body></html>"""
PACKAGE = """<package xmlns="http://www.idpf.org/2007/opf" version="{}.0">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:title>The Harbor</dc:title><dc:creator>Zoë Reyes</dc:creator></metadata>
<manifest>{}</manifest><spine>{}</spine></package>"""


def write(path, pages, contents=None, *, version=3, files=None, packing=zipfile.ZIP_DEFLATED):
    """`pages` maps names to bodies, and `contents` links to titles. `files` replace any."""
    made = {f"OPS/text/{name}": PAGE.format(body) for name, body in pages.items()}
    items = [
        f'<item id="p{n}" href="text/{quote(name)}" media-type="application/xhtml+xml"/>'
        for n, name in enumerate(pages)
    ]
    spine = "".join(f'<itemref idref="p{n}"/>' for n in range(len(pages)))
    links = [(f"text/{quote(link, '#')}", title) for link, title in (contents or {}).items()]
    if links and version == 3:
        entries = "".join(f'<li><a href="{link}">{title}</a></li>' for link, title in links)
        made["OPS/nav.xhtml"] = PAGE.format(f'<nav epub:type="toc"><ol>{entries}</ol></nav>')
        kind = 'media-type="application/xhtml+xml" properties="nav"'
        items.append(f'<item id="nav" href="nav.xhtml" {kind}/>')
        spine = '<itemref idref="nav"/>' + spine
    elif links:
        points = "".join(
            f'<navPoint><navLabel><text>{title}</text></navLabel><content src="{link}"/></navPoint>'
            for link, title in links
        )
        space = "http://www.daisy.org/z3986/2005/ncx/"
        made["OPS/toc.ncx"] = f'<ncx xmlns="{space}"><navMap>{points}</navMap></ncx>'
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
    made["OPS/book.opf"] = PACKAGE.format(version, "".join(reversed(items)), spine)
    made["META-INF/container.xml"] = CONTAINER
    with zipfile.ZipFile(path, "w", packing) as archive:
        archive.writestr("mimetype", "application/epub+zip", zipfile.ZIP_STORED)
        for name, content in (made | (files or {})).items():
            archive.writestr(name, content)
    return path
