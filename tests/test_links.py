"""Every relative link in the manual leads to a file, and to a heading in it."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)]*)\)", text) if "://" not in link]


def anchors(page):
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    counts = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_resolves():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert found
    assert [(page.name, link) for page, link in found if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()
