"""The `stretto` command and its settings."""

import inspect
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from support import ROOT
from support.serving import ROUTE, decode
from support.sleeper import Sleeper
from typer.testing import CliRunner

from stretto.models.registry import Loader
from stretto.server.cli import app
from stretto.server.commands.serve import serve
from stretto.server.settings import Settings, name_and_spec

STRETTO = Path(sys.executable).with_name("stretto")


def test_serve_speaks_and_stops():
    command = [STRETTO, "serve", "--port", "0", "--model", "reader=starter"]
    env = os.environ | {"STRETTO_MAX_BATCH": "3"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                found[0] for line in process.stderr if (found := re.findall("http:.*", line))
            )
            assert httpx.get(f"{url}/health").json()["models"]["reader"]["rows"] == 3
            reply = httpx.post(url + ROUTE, json={"input": "Hello."}, timeout=60)
            assert decode(reply.content)[0].std() > 0.01
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]


def test_say_writes_a_file_and_a_failure_leaves_it_whole(tmp_path):
    path = tmp_path / "Grüße.WAV"
    assert CliRunner().invoke(app, ["say", "Hello there.", "-o", str(path)]).exit_code == 0
    before = path.read_bytes()
    assert decode(before)[0].std() > 0.01
    result = CliRunner().invoke(app, ["say", "...", "-o", str(path)])
    assert result.exit_code == 1 and "nothing" in result.stderr
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("say Hi -o out.xyz", ".mp3, .opus"),
        ("say Hi -o missing/out.wav", "Cannot write"),
        ("say Hi -o out.wav --model other", "Known models: starter"),
        ("say Hi -o out.wav --model whisper-base", "Did you mean openai/whisper-base?"),
        ("say Hi -o out.wav --model .", "holds no model"),
        ("say Hi -o out.wav --device cuda:99", "no cuda:99"),
        ("say Hi -o out.wav --dtype int4", "float32"),
        ("serve --max-batch 0", "--max-batch"),
        ("serve --cors-origin localhost:3000", "http://localhost:3000"),
        ("serve --grace -1", "--grace"),
        ("serve --memory lots", "--memory"),
        ("serve --memory 6", "such as 6GiB"),
        ("serve gpt-sovits", "--model gpt-sovits"),
        ("serve --model starter --model starter", "NAME=SPEC"),
    ],
)
def test_mistakes_get_one_line_that_names_the_cause(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 1 and words in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_version():
    result = CliRunner().invoke(app, ["--version"])
    assert result.exit_code == 0 and re.fullmatch(r"stretto \d+\.\d+\S*\n", result.stdout)


def test_a_taken_port_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1 and "--port" in result.stderr


def test_a_model_that_cannot_be_downloaded_says_what_to_do(tmp_path):
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [STRETTO, "say", "Hi", "-o", tmp_path / "out.wav"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "https://huggingface.co/rhasspy/piper-voices/resolve/main/" in result.stderr


def test_variables_and_flags(monkeypatch):
    monkeypatch.setenv("STRETTO_MODEL", "a=starter; starter@main")
    monkeypatch.setenv("STRETTO_MEMORY", "2GiB")
    monkeypatch.setenv("STRETTO_PORT", "1")
    settings = Settings(port=2)
    assert (settings.port, settings.memory) == (2, 2**31)
    assert [*map(name_and_spec, settings.model)] == [("a", "starter"), ("starter", "starter@main")]


def test_every_setting_is_a_flag_and_is_documented():
    flags = inspect.signature(serve).parameters.keys() - {"context"}
    assert flags == Settings.model_fields.keys()
    manual = (ROOT / "docs/operations.md").read_text()
    assert not [flag for flag in flags if f"`--{flag.replace('_', '-')}" not in manual]


def test_paths_may_start_at_home_and_origins_are_spelled_as_browsers_do(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STRETTO_CLIP_DIR", "~")
    monkeypatch.setenv("STRETTO_CORS_ORIGIN", "HTTPS://A.example:443/; http://b:8080; app://c")
    settings = Settings(voices=Path("~/v"), lexicon="~/l", models_dir="~/m")
    paths = [settings.voices, settings.lexicon, settings.models_dir, *settings.clip_dir]
    assert paths == [tmp_path / name for name in ("v", "l", "m", "")]
    assert settings.cors_origin == ["https://a.example", "http://b:8080", "app://c"]


@pytest.mark.parametrize(
    ("flags", "warned"),
    [("", False), ("--host 0.0.0.0", True), ("--host 0.0.0.0 --api-key k", False)],
)
def test_an_open_port_and_an_unknown_default_voice_are_reported(
    flags, warned, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(Loader, "load", lambda *_: Sleeper())
    arguments = ["serve", "--port", "0", "--voices", str(tmp_path), "--default-voice", "ann"]
    result = CliRunner().invoke(app, [*arguments, *flags.split()])  # It stops before it listens.
    assert result.exit_code == 1 and "--default-voice: There is no voice 'ann'" in result.stderr
    assert ("no --api-key" in caplog.text) == warned
