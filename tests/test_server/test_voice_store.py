"""Uploads are whole or absent, whatever happens to the writer, and old ones always open."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import TESTS
from support.clip_files import encoded, tone, wav

from stretto.models.audio.clips import decode_clip
from stretto.models.errors import InputError, UnknownNameError
from stretto.server.voices.store import ConflictError, StorageError, VoiceStore

CLIP = wav(tone())
DIGEST = decode_clip(CLIP).digest


@pytest.fixture
def store(tmp_path):
    return VoiceStore(tmp_path)


def stored(folder):
    return {p.name: p.read_bytes() for p in (folder / ".uploads").iterdir() if p.name != "lock"}


def python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-P", "-c", script, *map(str, arguments)], **options)


def test_a_version_1_voice_opens(store, tmp_path):
    """Never change the stored file: users have ones like it."""
    shutil.copytree(TESTS / "stored/voices_v1", tmp_path / ".uploads")
    (entry,) = store.entries()
    assert (entry.name, entry.id, entry.created_at) == (
        "Zoë 一",
        "voice_e272bbe98ae5addc45d1c435",
        1798188360,
    )
    voice = store.get("Zoë 一")
    assert (voice.text, voice.language, voice.clip.sample_rate) == ("你好, world.", "zh", 8000)
    assert np.array_equal(voice.clip.samples, np.tile([0, 0.25, 0, -0.25], 1000))


def test_the_original_file_is_kept(store, tmp_path):
    original = encoded("mp3", tone(1, 48000))
    entry = store.create("ann", original, "Hi.", "EN", consent="cons_1")
    with zipfile.ZipFile(tmp_path / f".uploads/{entry.id}.zip") as archive:
        assert archive.read("clip") == original
        assert json.loads(archive.read("voice.json")) == {
            "version": 1,
            "name": "ann",
            "created_at": entry.created_at,
            "ref_text": "Hi.",
            "ref_language": "en",
            "consent": "cons_1",
        }


def test_a_newer_version_is_named_and_left_alone(store, tmp_path, caplog):
    identity = store.create("future", CLIP).id
    store.create("ann", CLIP)
    with zipfile.ZipFile(tmp_path / f".uploads/{identity}.zip", "w") as archive:
        archive.writestr("voice.json", '{"version": 2}')
    before = stored(tmp_path)
    for call in (store.get, store.delete, lambda name: store.create(name, CLIP)):
        with pytest.raises(InputError, match=r"format version 2.*upgrade Stretto"):
            call("future")
    assert store.names() == ["ann"]
    assert "format version 2" in caplog.text
    assert stored(tmp_path) == before


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[:-100],
    "record": lambda data: data.replace(b'"ann"', b'"bob"'),
    "audio": lambda data: data[:9000] + bytes(50) + data[9050:],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_voice_says_so_and_can_be_replaced(store, tmp_path, kind):
    path = tmp_path / f".uploads/{store.create('ann', CLIP).id}.zip"
    store.create("bob", CLIP)
    path.write_bytes(DAMAGE[kind](path.read_bytes()))
    with pytest.raises(InputError, match="'ann' is damaged"):
        store.get("ann")
    assert "bob" in store.names()
    store.delete("ann")
    store.create("ann", CLIP)
    assert store.get("ann").clip.digest == DIGEST


def test_an_unknown_name_lists_a_bounded_number_of_known_ones(store, tmp_path):
    for number in range(60):
        (tmp_path / f"v{number:02}.wav").touch()
    with pytest.raises(UnknownNameError, match=r"default, v00, .*v48, and 11 more"):
        store.get("nobody")


@pytest.mark.parametrize("step", ["mkdir", "write", "fsync", "replace"])
def test_a_full_disk_leaves_the_store_as_it_was(store, tmp_path, monkeypatch, step):
    store.create("ann", CLIP)
    before = stored(tmp_path)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def half_written(archive, name, data):
        archive.fp.write(b"PK")
        full()

    with monkeypatch.context() as patch:
        if step == "write":
            patch.setattr(zipfile.ZipFile, "writestr", half_written)
        else:
            patch.setattr(os if step == "fsync" else Path, step, full)
        with pytest.raises(StorageError, match="No space left"):
            store.create("bob", CLIP)
        assert stored(tmp_path) == before
        assert store.get("ann").clip.digest == DIGEST
    store.create("bob", CLIP)
    assert store.names() == ["ann", "bob"]


def attempt(store, name, hertz):
    try:
        store.create(name, wav(tone(hertz=hertz)), str(hertz))
    except ConflictError as error:
        return error.code
    return "created"


def test_of_parallel_uploads_of_one_name_exactly_one_wins(store):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: attempt(store, "ann", 100 + n), range(8)))
    assert sorted(results) == ["created"] + ["voice_exists"] * 7
    voice, hertz = store.get("ann"), 100 + results.index("created")
    assert (voice.text, voice.clip.digest) == (
        str(hertz),
        decode_clip(wav(tone(hertz=hertz))).digest,
    )


def test_parallel_uploads_cannot_pass_the_limit(tmp_path):
    store = VoiceStore(tmp_path, max_uploads=5)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: attempt(store, f"v{n}", 440), range(8)))
    assert sorted(results) == ["created"] * 5 + ["voice_limit_reached"] * 3
    store.delete(store.names()[0])
    assert attempt(store, "another", 440) == "created"


REPLICA = """
import sys
from pathlib import Path
from stretto.server.voices.store import ConflictError, VoiceStore
store, clip, me = VoiceStore(Path(sys.argv[1])), Path(sys.argv[2]).read_bytes(), sys.argv[3]
store.create(me, clip, me)
print(flush=True)
input()
won = 0
for number in range(20):
    try:
        store.create(f"shared {number}", clip, me)
        won += 1
    except ConflictError:
        pass
print(won, flush=True)
input()
print(len(store.names()), sum(store.get(name).text == me for name in store.names()))
"""


def test_two_processes_share_a_folder(tmp_path):
    folder, clip = tmp_path / "voices", tmp_path / "clip.wav"
    clip.write_bytes(CLIP)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def step():
        for replica in (a, b):
            print(file=replica.stdin, flush=True)
        return [[int(word) for word in replica.stdout.readline().split()] for replica in (a, b)]

    with (
        python(REPLICA, folder, clip, "a", **pipes) as a,
        python(REPLICA, folder, clip, "b", **pipes) as b,
    ):
        assert a.stdout.readline() == b.stdout.readline() == "\n"
        (won_a,), (won_b,) = step()
        assert won_a + won_b == 20
        assert step() == [[22, won_a + 1], [22, won_b + 1]]


# For each n, a child stores a voice and deletes another, and is killed at the nth line that it runs
# in the store. The last child finishes.
KILLED = """
import itertools, os, signal, sys
from pathlib import Path
from stretto.server.voices.store import VoiceStore
root, clip = Path(sys.argv[1]), Path(sys.argv[2]).read_bytes()
for n in itertools.count():
    store = VoiceStore(root / str(n))
    store.create("kept", clip), store.create("old", clip)
    if os.fork() == 0:
        lines = itertools.count()
        def trace(frame, event, _):
            if event == "line" and next(lines) == n:
                os.kill(os.getpid(), signal.SIGKILL)
            writers = ("create", "delete", "_writing", "replacing", "write")
            ours = frame.f_globals.get("__name__", "").startswith("stretto.server")
            return trace if ours and frame.f_code.co_name in writers else None
        sys.settrace(trace)
        store.create("new", clip, "Hi."), store.delete("old")
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_a_kill_at_any_line_loses_nothing(tmp_path):
    (tmp_path / "clip.wav").write_bytes(CLIP)
    assert python(KILLED, tmp_path / "runs", tmp_path / "clip.wav").wait() == 0
    states, partial = set(), 0
    for folder in (tmp_path / "runs").iterdir():
        store = VoiceStore(folder)
        states.add(names := tuple(store.names()))
        assert {store.get(name).clip.digest for name in names} == {DIGEST}
        partial += len(stored(folder)) > len(names)
        store.create("next", CLIP)  # The lock is free, and leftovers are cleared.
        assert len(stored(folder)) == len(names) + 1
    assert states == {("kept", "old"), ("kept", "new", "old"), ("kept", "new")}
    assert partial
