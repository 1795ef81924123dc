"""`stretto say`: where its text comes from, long texts, and subtitles."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.clip_files import tone, wav
from support.speaking import (
    FAULT,
    RATE,
    SENTENCES,
    TEXT,
    Hummer,
    assert_same_speech,
    expected,
    humming,
)
from typer.testing import CliRunner

from stretto.models.request import MAX_TEXT_CHARACTERS
from stretto.server.books.passages import CHAPTER_PAUSE, PARAGRAPH_PAUSE
from stretto.server.cli import app
from stretto.server.files import MAX_TEXT_BYTES
from stretto.server.settings import Settings

SRT = re.compile(rf"1\n00:00:00,0\d\d --> 00:00:01,[67]\d\d\n{TEXT}\n\n")


@pytest.fixture(autouse=True)
def _in_a_new_folder_with_a_stand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Settings, "engine", lambda _: humming(hummer=Hummer(clones=True)))


def run(arguments, standard_input=None):
    return CliRunner().invoke(app, ["say", *shlex.split(arguments)], input=standard_input)


def assert_holds(name, **wanted):
    assert_same_speech(soundfile.read(name)[0], expected(rate=RATE, **wanted))


def assert_holds_apart(name, sentences, seconds):
    silence = np.zeros(round(seconds * RATE))
    parts = [part for sentence in sentences for part in (expected([sentence], RATE), silence)]
    assert_same_speech(soundfile.read(name)[0], np.concatenate(parts[:-1]))


@pytest.mark.parametrize(
    ("source", "encoding"),
    [(f"'{TEXT}'", "utf-8"), ("", "utf-8"), ("-", "utf-16"), ("-f in.txt", "utf-8-sig")],
)
def test_text_from_anywhere_gives_the_same_speech_and_subtitles(source, encoding):
    data = "\r\n".join([*SENTENCES, ""]).encode(encoding)
    Path("in.txt").write_bytes(data)
    result = run(f"{source} -o out.flac --srt out.srt", data if source in ("", "-") else None)
    assert (result.stdout, result.stderr) == ("Wrote 1.8 s of speech to out.flac\n", "")
    assert_holds("out.flac")
    assert SRT.fullmatch(Path("out.srt").read_text())


def test_several_files_are_spoken_in_order_and_each_ends_its_sentence():
    Path("a.txt").write_text("The first has no mark")
    Path("b.txt").write_text("and this is the second.", "utf-16")
    assert run("-f a.txt -f b.txt -f - -f a.txt -o out.wav --srt out.srt", "Piped.").exit_code == 0
    spoken = ["The first has no mark", "and this is the second.", "Piped.", "The first has no mark"]
    assert Path("out.srt").read_text().splitlines()[2::4] == spoken
    assert_holds_apart("out.wav", spoken, CHAPTER_PAUSE)


def test_a_replaced_file_keeps_its_mode():
    modes = {Path("out.wav"): 0o600, Path("out.srt"): 0o666}
    for path, mode in modes.items():
        path.touch()
        path.chmod(mode)
    assert run("-o out.wav --srt out.srt", TEXT).exit_code == 0
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
    assert_holds("out.wav")


def test_the_default_voice_is_the_servers(monkeypatch):
    Path("ann.wav").write_bytes(wav(tone()))
    Path("ann.txt").write_text("Ann.")
    monkeypatch.setenv("STRETTO_DEFAULT_VOICE", "ann")
    assert run("-o out.mp3 --voices .", TEXT).exit_code == 0
    assert_holds("out.mp3", transcript="Ann.")


def test_a_text_longer_than_a_request_is_spoken_whole_with_progress(monkeypatch):
    monkeypatch.setattr("stretto.server.commands.say.LONG_TEXT", 100)
    sentences = [f"This is sentence {number}." for number in range(12)]
    text = ("\n" * (MAX_TEXT_CHARACTERS // 10)).join(sentences)
    result = run("-o out.wav --srt out.srt", text)
    assert result.exit_code == 0, result.stderr
    assert_holds_apart("out.wav", sentences, PARAGRAPH_PAUSE)
    assert Path("out.srt").read_text().splitlines()[2::4] == sentences
    percents = [int(percent) for percent in re.findall(r"(\d+)% of the text", result.stderr)]
    assert percents == sorted(set(percents)) and len(percents) == 11 and percents[-1] == 100


@pytest.mark.parametrize(
    ("arguments", "standard_input", "words"),
    [
        ("Hi -f in.txt", None, "not both"),
        ("in.txt", None, "--file in.txt"),
        ("-f missing.txt", None, "Cannot read missing.txt: No such file"),
        ("-f missing.txt -f in.txt", None, "Cannot read missing.txt"),
        ("-f out.wav -f in.txt", None, "different files"),
        ("-f .", None, "Cannot read .: Is a directory"),
        ("-f in.txt --srt in.txt", None, "different files"),
        ("Hi --srt out.wav", None, "different files"),
        ("Hi --srt missing/out.srt", None, "Cannot write missing/out.srt"),
        ("Hi --srt .", None, "not a regular file"),
        ("Hi --loudness 18", None, "--loudness -18"),
        ("Hi --true-peak -2", None, "needs --loudness"),
        ("-f missing.epub", None, "Cannot read missing.epub: No such file"),
        ("", b"", "empty"),
        ("", "你好，世界。今天天气很好。".encode("gbk"), "Save it as UTF-8"),
        ("", b" " * (MAX_TEXT_BYTES + 1), "16 MiB"),
        ("--srt out.srt", f"Fine. {FAULT}", "Synthesis failed"),
        ("", f"{FAULT}{' ' * MAX_TEXT_CHARACTERS} 你好", "cannot speak"),  # before any speech
    ],
    ids=range(18),
)
def test_a_mistake_names_its_cause_and_changes_no_file(arguments, standard_input, words):
    files = {Path(name): name for name in ("in.txt", "out.wav", "out.srt")}
    for path, content in files.items():
        path.write_text(content)
    result = run(f"{arguments} -o out.wav", standard_input)
    assert result.exit_code == 1 and words in result.stderr
    assert {path: path.read_text() for path in Path().iterdir()} == files


def test_a_language_may_name_its_region():
    assert run(f"'{TEXT}' --language en-US -o out.wav").exit_code == 0
    assert_holds("out.wav")
