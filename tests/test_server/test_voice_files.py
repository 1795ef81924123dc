"""Files in the operator's folders: dropped voices, clips named by a path, and what is cached."""

import os
import time
from pathlib import Path

import av
import pytest
from support.clip_files import encoded, tone, wav

from stretto.models.audio.clips import decode_clip
from stretto.models.errors import InputError, UnknownNameError
from stretto.server.voices import cache
from stretto.server.voices.paths import ClipFolders
from stretto.server.voices.store import VoiceStore

CLIP, OTHER = wav(tone()), wav(tone(hertz=220))
DIGEST, OTHER_DIGEST = decode_clip(CLIP).digest, decode_clip(OTHER).digest


@pytest.fixture
def voices(tmp_path):
    for folder in ("voices", "voices-private", "Listed/Deep"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "voices/Ann.wav").write_bytes(CLIP)
    (tmp_path / "Listed/Deep/Bob.WAV").write_bytes(CLIP)
    (tmp_path / "voices-private/secret.wav").write_bytes(OTHER)
    (tmp_path / "voices-private/secret.txt").write_text("A secret.")
    return tmp_path / "voices"


@pytest.fixture
def store(voices):
    return VoiceStore(voices)


@pytest.fixture
def folders(voices):
    return ClipFolders(voices, [voices.parent / "Listed"])


def settle():
    """Nothing is cached until its timestamps are a tick old."""
    time.sleep(2 * cache.TICK_SECONDS)


@pytest.mark.parametrize("pause", [settle, lambda: None], ids=["cached", "at once"])
def test_changes_show_in_the_next_request(store, voices, pause):
    def seen():
        pause()
        voice = store.get("Ann")
        return voice.text, voice.clip.digest

    assert seen() == ("", DIGEST)
    (voices / "Ann.txt").write_text("One.")
    assert seen() == ("One.", DIGEST)
    (voices / "Ann.txt").write_text("Two.")
    before = (voices / "Ann.wav").stat()
    (voices / "Ann.wav").write_bytes(OTHER)  # as `cp -p` would: the same size, inode and mtime
    os.utime(voices / "Ann.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert seen() == ("Two.", OTHER_DIGEST)
    (voices / "Ann.wav").unlink()
    with pytest.raises(UnknownNameError):
        seen()


def test_a_voice_that_another_replica_replaced_is_read_again(store, voices):
    replica = VoiceStore(voices)
    for clip, digest in [(CLIP, DIGEST), (OTHER, OTHER_DIGEST)]:
        replica.create("bob", clip)
        settle()
        assert store.get("bob").clip.digest == digest
        replica.delete("bob")
        assert "bob" not in store


def test_nothing_is_opened_or_listed_while_nothing_changes(store, folders, voices, monkeypatch):
    (voices / "Ann.txt").write_text("Hi.")
    store.create("bob", CLIP)
    settle()

    def requests():
        lower = str(voices.parent / "Listed/Deep/Bob.WAV").lower()
        clips = [folders.clip(path, "path") for path in ("Ann.wav", lower)]
        return store.get("Ann"), store.get("bob"), "alloy" in store, clips

    first, calls = requests(), []
    with monkeypatch.context() as patch:
        for owner, name in [
            (os, "listdir"),
            (os, "scandir"),
            (os, "open"),
            (Path, "open"),
            (av, "open"),
        ]:
            patch.setattr(owner, name, lambda *args, **_: calls.append(args))
        again = requests()
    assert (again, calls) == (first, [])


def test_a_folder_whose_timestamps_never_move_is_listed_again(store, voices, monkeypatch):
    monkeypatch.setattr(cache, "_stamp", lambda path: (1,))
    assert "Bob" not in store
    (voices / "Bob.wav").write_bytes(CLIP)
    assert "Bob" not in store
    monkeypatch.setattr(cache, "monotonic", lambda: time.monotonic() + cache.FOLDER_SECONDS)
    assert "Bob" in store


def test_the_cache_drops_the_least_recently_used(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name * 4)
    settle()
    loads = []
    cached = cache.FileCache(lambda path: loads.append(path.name) or path.read_text(), 10, len)
    assert [cached(tmp_path / name) for name in "abacab"] == [name * 4 for name in "abacab"]
    assert loads == list("abcb")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_transcripts_as_editors_save_them(store, voices, encoding):
    (voices / "ann.TXT").write_bytes("Café,\r\n你好.\r\n".encode(encoding))
    assert store.get("Ann").text == "Café, 你好."


def test_a_folder_as_people_keep_it(store, voices):
    (voices / "Zoe\u0308 v1.2.MP3").write_bytes(encoded("m4a", tone(1, 48000)))
    (voices / "Ann.mp3").write_bytes(OTHER)
    (voices / "ann.wav").write_bytes(OTHER)
    (voices / "ann.txt").write_text("Not Ann's.")
    (voices / "linked.wav").symlink_to("Ann.wav")
    for name in ("._Ann.wav", "notes.txt", "default.wav", "a\nb.wav", os.fsdecode(b"\xff.wav")):
        (voices / name).write_bytes(CLIP)
    (voices / "folder.wav").mkdir()
    os.mkfifo(voices / "pipe.wav")
    assert store.names() == ["Ann", "ann", "linked", "Zoë v1.2"]
    assert store.get("Zoë v1.2").clip.sample_rate == 48000
    assert (store.get("Ann").clip.digest, store.get("Ann").text) == (DIGEST, "")
    assert store.get("ann").clip.digest == OTHER_DIGEST


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("Ann.wav", CLIP[:20000], "truncated"),  # still being copied
        ("Ann.txt", "你好，世界，今天天气很好。".encode("gbk"), "UTF-8"),
        ("Ann.txt", b"a " * 40000, "longer than"),
    ],
    ids=["cut", "gbk", "long"],
)
def test_an_unusable_dropped_voice_is_named_with_the_cause(store, voices, file, data, cause):
    (voices / file).write_bytes(data)
    with pytest.raises(InputError, match=f"'Ann' cannot be used.*{cause}") as caught:
        store.get("Ann")
    assert caught.value.param == "voice"


def test_a_dropped_link_cannot_leave_the_folder(store, voices):
    (voices / "leak.wav").symlink_to("../voices-private/secret.wav")
    (voices / "Ann.txt").symlink_to("../voices-private/secret.txt")
    assert store.names() == ["Ann"]
    with pytest.raises(InputError, match="inside the voices folder"):
        store.get("Ann")


def test_an_upload_hides_a_file_dropped_later(store, voices):
    store.create("bob", CLIP)
    (voices / "bob.wav").write_bytes(OTHER)
    assert (store.names(), store.get("bob").clip.digest) == (["Ann", "bob"], DIGEST)
    store.delete("bob")
    assert store.get("bob").clip.digest == OTHER_DIGEST


ALLOWED = [
    "Ann.wav", "./Ann.wav", ".\\Ann.wav", "ann.wav", "{root}/voices/Ann.wav", "to-listed.wav",
    "{root}/Listed/Deep/Bob.WAV", "{root}/listed/deep/bob.wav",
]  # fmt: skip
REFUSED = [
    "../voices-private/secret.wav", "..\\voices-private\\secret.wav", "../voices/Ann.wav",
    "{root}/voices-private/secret.wav", "{root}/voices/../voices-private/secret.wav",
    "file.wav", "FILE.wav", "folder/secret.wav", "{root}/voices/folder/secret.wav", "loop.wav",
    "pipe.wav", "missing.wav", "Deep/Bob.WAV", "", ".", "a\0.wav", "\ud800.wav", "a" * 300,
    "a/" * 3000,
]  # fmt: skip


@pytest.mark.parametrize("path", ALLOWED)
def test_paths_inside_the_allowed_folders(folders, voices, path):
    (voices / "to-listed.wav").symlink_to("../Listed/Deep/Bob.WAV")
    assert folders.clip(path.format(root=voices.parent), "path").digest == DIGEST


def test_every_other_path_gets_one_and_the_same_refusal(folders, voices, monkeypatch):
    (voices / "file.wav").symlink_to("../voices-private/secret.wav")
    (voices / "folder").symlink_to("../voices-private")
    (voices / "loop.wav").symlink_to("loop.wav")
    os.mkfifo(voices / "pipe.wav")
    monkeypatch.chdir(voices.parent / "voices-private")
    refusals = set()
    for path in [*REFUSED, "secret.wav"]:
        with pytest.raises(InputError, match="not a file inside") as caught:
            folders.clip(path.format(root=voices.parent), "path")
        refusals.add((str(caught.value), caught.value.param))
    assert len(refusals) == 1


def test_a_cached_clip_that_becomes_a_link_outside_is_refused(store, folders, voices):
    settle()
    assert folders.clip("Ann.wav", "path").digest == store.get("Ann").clip.digest
    (voices / "Ann.wav").unlink()
    (voices / "Ann.wav").symlink_to("../voices-private/secret.wav")
    with pytest.raises(InputError, match="not a file inside"):
        folders.clip("Ann.wav", "path")
    assert "Ann" not in store


def test_the_voices_folder_may_itself_be_a_link(voices):
    (link := voices.parent / "link").symlink_to(voices)
    assert VoiceStore(link).get("Ann").clip.digest == DIGEST
    for path in ("Ann.wav", link / "Ann.wav", voices / "Ann.wav"):
        assert ClipFolders(link, []).clip(str(path), "path").digest == DIGEST


def test_case_is_ignored_only_where_that_is_unambiguous(folders, voices):
    (voices / "ANN.wav").write_bytes(OTHER)
    assert folders.clip("ANN.wav", "path").digest == OTHER_DIGEST
    with pytest.raises(InputError, match="differ in case"):
        folders.clip("ann.wav", "path")


def test_a_bad_clip_names_the_field_that_held_its_path(folders, voices):
    (voices / "quiet.wav").write_bytes(wav(tone() * 0))
    with pytest.raises(InputError, match="silent") as caught:
        folders.clip("quiet.wav", "aux_ref_audio_paths")
    assert caught.value.param == "aux_ref_audio_paths"
