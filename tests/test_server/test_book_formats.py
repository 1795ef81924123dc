"""How text, Markdown and EPUB become chapters and passages."""

import random
import zipfile

import pytest
from support import epubs

from stretto.engine import InputError
from stretto.server.books import epub, passages, plain, xhtml
from stretto.server.books.passages import CHAPTER_PAUSE, HEADING_PAUSE, PARAGRAPH_PAUSE, SCENE_PAUSE


def chapters(document):
    return passages.chapters(document.sections)


def outline(document):
    return [(title, [text for text, *_ in found]) for title, found in chapters(document)]


def texts(text):
    return [each for _, found in outline(plain.read(text)) for each in found]


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("#\xa0One\n\nText.\n\nChapter\xa02\n\nText.", ["One", "Chapter 2"]),
        ("No heading.\n\nNone at all.", ["name"]),
        ("# One\nText.\n## Detail\nText.\n## More\nText.\n# *Two*\nText.", ["One", "Two"]),
        ("# Book\n\n## One\n\nText.\n\n## Two\n\nText.", ["One", "Two"]),
        (
            "# Part 1\n## Chapter 1\nA.\n## Chapter 2\nB.\n# Part 2\nC.",
            ["Chapter 1", "Chapter 2", "Part 2"],
        ),
        ("One\n===\n\nText.\n\nTwo\n===\nText.\n---\nMore.", ["One", "Two"]),
        (
            "For Ann.\n\nCHAPTER I. The Sea\n\nText.\n\nChapter Two\nText.",
            ["name", "CHAPTER I. The Sea", "Chapter Two"],
        ),
        ("Prologue\n\nText.\n\nII.\n\nText.", ["Prologue", "II."]),
        (
            "第一章 出发\n\u3000\u3000天亮了。\n第二章 归来\n\u3000\u3000天黑了。",
            ["第一章 出发", "第二章 归来"],
        ),
        ("Chapter 3 was long.\n\nAs told in\nChapter 4\nof it.\n\nI\nwas there.", ["name"]),
        (
            "# One\n```sh\n# no heading\nls\n```\n<!--\n# Nor this\n-->\n# Two\nText.",
            ["One", "Two"],
        ),
        ("---\ntitle: 'Named'\nauthor: Ann\n---\nText.", ["Named"]),
    ],
)
def test_chapters_of_text_and_markdown(text, titles):
    assert [chapter.title for chapter in chapters(plain.read(text, "name"))] == titles


@pytest.mark.parametrize("ornament", ["* * *", "---", "#", "⁂", "~ ❧ ~"])
def test_pauses_grow_from_paragraph_to_scene_to_chapter(ornament):
    book = chapters(plain.read(f"# One\n\nA\nb.\n\nC.\n\n{ornament}\n\nD.\n\n# Two\n\nE.\n"))
    assert [passage[:2] for chapter in book for passage in chapter.passages] == [
        ("# One", HEADING_PAUSE),
        ("A\nb.", PARAGRAPH_PAUSE),
        ("C.", SCENE_PAUSE),
        ("D.", CHAPTER_PAUSE),
        ("# Two", HEADING_PAUSE),
        ("E.", 0),
    ]
    assert 0 < PARAGRAPH_PAUSE < SCENE_PAUSE < CHAPTER_PAUSE


def test_paragraphs_with_no_blank_line_between_them():
    long = "It went on and on. " * 6 + "So it did."
    assert texts(f"{long}\nHe left.\nShe stayed.") == [long, "He left.", "She stayed."]
    assert texts("  One ends.\nIt wraps.\n  Two.") == ["One ends.\nIt wraps.", "Two."]


def test_prose_between_two_rules_is_not_front_matter():
    assert texts("---\nNote: he left.\n\nShe stayed.\n\n---\nEnd.") == [
        "Note: he left.",
        "She stayed.",
        "End.",
    ]
    assert texts("---\ntags:\n- a\n\n# b\nlast edit: >\n  May\n---\nEnd.") == ["End."]


def test_a_raised_number_does_not_join_the_number_before_it():
    page = '<p>10<sup>6</sup> on the 4<sup>th</sup>, 1914.<a href="#n"><sup>12</sup></a> So 2</p>'
    assert [block.text for block in xhtml.read(page)] == ["10⁶ on the 4th, 1914. So 2"]


def test_an_unread_element_that_never_ends_does_not_hide_the_page():
    with pytest.raises(xhtml.UnfinishedError):
        xhtml.read("<p><ruby>漢<rt>かん</ruby>字</p><p>The rest.</p>")


def test_an_edit_of_a_long_paragraph_changes_few_of_its_passages():
    sentences = [f"Dr. Reyes paid ${number}.50 for it." for number in range(200)]
    before = texts(" ".join(sentences))
    assert " ".join(before) == " ".join(sentences)
    assert all(text.endswith("it.") and len(text) <= passages.LONGEST for text in before)
    for place in random.Random(0).sample(range(200), 5):
        after = texts(" ".join([*sentences[:place], "This is new.", *sentences[place:]]))
        assert 1 <= len(set(after) - set(before)) <= 2


def test_a_text_with_no_marks_is_cut_all_the_same():
    assert max(map(len, texts("x" * 5000))) <= passages.LONGEST
    assert "".join(texts("x" * 5000)) == "x" * 5000


def test_each_passage_repeats_the_tags_in_force():
    ann, slow, fast = '<voice name="ann">', '<prosody rate="slow">', '<speed ratio="2"/>'
    text = f"{ann}\n\nA. {slow}B.\n\n# C\n\nD.</voice> {fast}E.\n\n<break/>\n\nF.</speed>\n\nG."
    assert texts(text) == [
        f"{ann}\nA. {slow}B.",
        f"{ann}{slow}\n# C",
        f"{ann}{slow}\nD.</voice>",
        f"{fast}E.",
        f"{fast}<break/>\nF.</speed>",
        "G.",
    ]
    with pytest.raises(InputError, match="<break>"):
        texts('Fine.\n\nNot <break time="soon"/> fine.')


def test_a_passage_has_one_voice_and_keeps_its_quotes():
    text = 'She said, "<voice name="ann">Go</voice>," and <voice name="bo">Bo</voice> went.'
    assert chapters(plain.read(text))[0].passages == [
        ("She said,", 0, None),
        ('"<voice name="ann">Go</voice>,"', 0, "ann"),
        ("and", 0, None),
        ('<voice name="bo">Bo</voice>', 0, "bo"),
        ("went.", 0, None),
    ]


PAGES = {
    "cover.xhtml": '<img src="cover.jpg" alt="Cover"/>',
    "one & two.xhtml": """<h1>1<br/>The <i>Sea</i></h1><p>It was
        <em>cold</em>er<a epub:type="noteref" href="#n">7</a>.<![what]>
        <span role="doc-pagebreak">12</span></p>
        <hr/><div>Tom&nbsp;&amp; <ruby>Ann<rt>an</rt></ruby> typed &lt;break/&gt;.<script/></div>
        <h1><a id="two"/>Land</h1><p hidden="">No.</p><p><voice name="ann">Warm.</voice></p>""",
    "more.xhtml": "<table><tr><td>Still</td><td>warm</td></tr></table>",
}
FIRST = ["1", "The Sea", "It was colder.", "Tom & Ann typed &lt;break/>."]
SECOND = ["Land", '<voice name="ann">Warm.</voice>', "Still, warm"]


@pytest.mark.parametrize("version", [2, 3])
def test_an_epub_is_divided_as_its_contents_say(tmp_path, version):
    contents = {
        "cover.xhtml": "Cover",
        "one & two.xhtml": "I&nbsp;Sea",
        "one & two.xhtml#two": "II",
    }
    document = epub.read(epubs.write(tmp_path / "a.epub", PAGES, contents, version=version))
    assert (document.title, document.author) == ("The Harbor", "Zoë Reyes")
    assert outline(document) == [("I Sea", FIRST), ("II", SECOND)]
    assert chapters(document)[0].passages[2].pause == SCENE_PAUSE


def test_with_no_contents_each_page_is_a_chapter(tmp_path):
    document = epub.read(epubs.write(tmp_path / "a.epub", PAGES))
    assert outline(document) == [("1", FIRST + SECOND[:2]), ("Chapter 2", SECOND[2:])]


def test_a_nested_entry_is_a_chapter_unless_it_is_a_section_of_one(tmp_path):
    def entry(link, title, *nested):
        return f'<li><a href="text/{link}">{title}</a><ol>{"".join(nested)}</ol></li>'

    pages = dict.fromkeys("abc", '<p>One.</p><p id="x">Two.</p><p id="y">Three.</p>')
    first = entry("a", "Part 1", entry("a#x", "Chapter 1"), entry("a#y", "Aside"))
    second = entry("b", "Part 2", entry("c", "The Sea"), entry("c#x", "Tides"))
    files = {"OPS/nav.xhtml": f"<html><nav><ol>{first}{second}</ol></nav></html>"}
    document = epub.read(epubs.write(tmp_path / "a.epub", pages, {"a": "A"}, files=files))
    found = [(title, len(texts)) for title, texts in outline(document)]
    assert found == [("Part 1", 1), ("Chapter 1", 2), ("Part 2", 3), ("The Sea", 3)]


def locked(name):
    return {"META-INF/encryption.xml": f'<e><CipherReference URI="{name}"/></e>'}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"files": locked("OPS/text/a.xhtml")}, "DRM"),
        ({"files": {"OPS/text/a.xhtml": " " * (epub.MAX_UNPACKED_BYTES + 1)}}, "over 32 MiB"),
        ({"files": {"OPS/book.opf": " " * (epub.MAX_INDEX_BYTES + 1)}}, "over 4 MiB"),
        ({"files": {f"{n}{'x' * 60_000}": "" for n in range(80)}}, "list of files"),
        ({"files": {"OPS/book.opf": '<!DOCTYPE p [<!ENTITY a "b">]><p>&a;</p>'}}, "entities"),
        ({"files": {"OPS/book.opf": "<package>"}}, "not valid XML"),
        ({"files": {"OPS/text/a.xhtml": "<p>Hi.</p>" + "<!-- <a " * 20_000}}, "never ends"),
        ({"files": {"META-INF/container.xml": '<c><rootfile full-path="../x"/></c>'}}, "has no"),
        ({"packing": zipfile.ZIP_BZIP2}, "packed as no EPUB"),
    ],
    ids=range(9),
)
def test_a_bad_epub_is_refused_with_its_cause(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        epub.read(epubs.write(tmp_path / "a.epub", {"a.xhtml": "<p>Hi.</p>"}, **options))


@pytest.mark.parametrize(
    ("sheet", "body"),
    [
        ("", 'A <b style="color: red; DISPLAY : None">no <i>no</i></b> B'),
        (".x { display: none }", '<p>A <b class="y x">no<br/><break time="9s"/></b> B</p>'),
        ("#x, q { visibility: hidden }", 'A <q>no <i style="visibility: visible">B</i></q>'),
        ("q { display: none } i { display: block }", "A <q><i>no</i></q> B"),
        (".x > i { display: none }", '<i>A</i> <b class="x"><i>no</i> B</b>'),
        ("b.x { display: inline } .x { display: none }", 'A <b class="x">B</b><i class="x">no</i>'),
        ("| { display: none } :has(x|) { display: none }", "A <b>B</b>"),
        ("b { display: none } b { display: inline }", "A <b>B</b>"),
        ("b { display: none !important }", 'A B <b style="display: inline">no</b>'),
        ("b::before, b:hover { display: none } /* b { display: none } */", "A <b>B</b>"),
        ("@media print, amzn-mobi { b { display: none } }", "A <b>B</b>"),
        ("@media not amzn-mobi { b { display: none } }", "A B <b>no</b>"),
        ('[epub|type~="x"] { display: none }', 'A B <b epub:type="x">no</b>'),
        ("@import; @import 'a.css'; @import url('more/b.css');", "A B <u>no</u>"),
        ("/* caf\xe9 \x81 */ b:what, { display: none } i { display: none }", "A <b>B</b><i>no</i>"),
        ("", "<style>/*<![CDATA[*/ b { display: none } /*]]>*/</style>A B <b>no</b>"),
    ],
)
def test_what_css_hides_is_not_read(tmp_path, sheet, body):
    links = '<link rel="stylesheet" href="../a.css"/><link rel="stylesheet" href="gone.css"/>'
    files = {"OPS/a.css": sheet.encode("latin-1"), "OPS/more/b.css": "u { display: none }"}
    path = epubs.write(tmp_path / "a.epub", {"a.xhtml": links + body}, files=files)
    assert outline(epub.read(path)) == [("Chapter 1", ["A B"])]


def test_a_hidden_heading_still_starts_its_chapter(tmp_path):
    page = '<p>One.</p><h1 id="b" style="display: none">No</h1><p>Two.</p>'
    path = epubs.write(tmp_path / "a.epub", {"a.xhtml": page}, {"a.xhtml": "A", "a.xhtml#b": "B"})
    assert outline(epub.read(path)) == [("A", ["One."]), ("B", ["Two."])]


def test_an_encrypted_font_is_no_obstacle(tmp_path):
    path = epubs.write(tmp_path / "a.epub", {"a.xhtml": "Hi."}, files=locked("OPS/font.otf"))
    assert outline(epub.read(path)) == [("Chapter 1", ["Hi."])]


def test_any_damage_to_an_epub_is_harmless_or_a_value_error(tmp_path):
    path = epubs.write(tmp_path / "a.epub", PAGES, {"more.xhtml": "More"})
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(60):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data if rng.random() < 0.9 else data[: len(data) // 2])
        try:
            epub.read(path)
        except ValueError:
            refused += 1
    assert refused > 20
