import pytest

from stretto.models.text.charsets import decode_text

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["Café au lait.\nOui", "一起走吧。\n", "안녕 하세요"])
def test_unicode_is_read_with_or_without_a_mark(text, encoding, mark):
    assert decode_text((mark + text).encode(encoding)) == text


def test_every_line_ending_becomes_a_newline():
    assert decode_text(b"a\r\nb\rc\nd\r\r\ne\x1a") == "a\nb\nc\nd\ne"


@pytest.mark.parametrize("text", ["“Café”—it’s £5…", "“Hi”", "Größe, ação, ¿qué?", "It’s fine."])
def test_western_windows_text_is_read(text):
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("你好，世界", "gbk"),
        ("GPU 显卡", "gbk"),
        ("custom:\n  device: cuda\n  t2s_weights_path: GPT_weights/派蒙-e5.ckpt\n", "gbk"),
        ("Москва = Moscow", "cp1251"),
        ("今天天氣很好", "big5"),
        ("こんにちは", "shift_jis"),
        ("안녕하세요", "euc_kr"),
        ("Привет", "cp1251"),
        ("It’s a café", "mac_roman"),
    ],
)
def test_other_legacy_encodings_are_refused_rather_than_garbled(text, encoding):
    with pytest.raises(ValueError, match=r"legacy encoding.*Save it as UTF-8"):
        decode_text(text.encode(encoding))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"RIFF\x24\x00\x00\x00WAVE\x10\x00\x01\x00", "not plain text"),
        (b"\xff\xfea", "damaged"),
        ("The café is open. ".encode() + "So is this café here.".encode("cp1252"), "mixes"),
    ],
)
def test_what_is_not_text_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        decode_text(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("word", ["tea", "café"])
def test_what_a_terminal_printed_is_read_without_its_codes(word, encoding):
    printed = f"\x1b]0;title\a\x1b[1;31mRed\x1b(B\x1b[m {word}\x1b[K\r\n"
    assert decode_text(printed.encode(encoding)) == f"Red {word}\n"
