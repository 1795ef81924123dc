"""/v1/audio/voices, on an app with no engine."""

import errno
import json
import os
import zipfile
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import openai
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from support.clip_files import encoded, tone, wav

from stretto.engine import InputError, ModelInfo, decode_clip
from stretto.server.errors import handle_errors
from stretto.server.routes.voices import CLIP_ROUTE, ROUTE, routes
from stretto.server.voices.store import VoiceStore

CLIP = wav(tone())


READER = ModelInfo("reader", True)
MODELS = [
    READER,
    ModelInfo("brief", True, clones=True, clip_seconds=(1, 3)),
    ModelInfo("english", True, clones=True, clip_seconds=(1, 10)),
]


def check(voice, name=None):
    if "unreadable" in voice.text or (name == "english" and voice.language == "ja"):
        raise InputError("This model cannot read that.", "ref_text")


def serve(store, models=MODELS):
    async def listing(refresh):
        return models

    engine = SimpleNamespace(check_voice=check, models=listing, transcribes=False)
    app = FastAPI()
    handle_errors(app)
    app.include_router(routes(engine, store))
    return TestClient(app)


@pytest.fixture
def store(tmp_path):
    return VoiceStore(tmp_path / "voices", max_uploads=20)


@pytest.fixture
def client(store):
    with serve(store) as client:
        yield client


def upload(client, name="ann", clip=CLIP, **fields):
    files = {"audio_sample": ("clip.wav", clip, "audio/wav")}
    return client.post(ROUTE, data={"name": name, **fields}, files=files)


def listed(client):
    return [voice["name"] for voice in client.get(ROUTE).json()["voices"]]


def problem(response):
    error = response.json()["error"]
    return response.status_code, error["param"], error["code"]


def test_create_list_and_delete(client, store):
    created = upload(client, ref_text="Hello.", ref_language="en").json()
    identity, created_at = created["id"], created["created_at"]
    public = {
        "id": identity,
        "object": "audio.voice",
        "name": "ann",
        "created_at": created_at,
        "type": "audio_sample",
        "source": "upload",
    }
    private = {"ref_text": "Hello.", "ref_language": "en", "seconds": 1}
    assert created == public | private | {"models": ["brief", "english"], "warnings": []}
    built_in, shown = client.get(ROUTE).json()["voices"]
    assert (built_in["id"], shown) == ("default", public)
    assert (store.get(identity).text, store.get("ann").language) == ("Hello.", "en")
    assert problem(upload(client)) == (409, "name", "voice_exists")
    deleted = client.delete(f"{ROUTE}/{identity}").json()
    assert deleted == {"id": identity, "object": "audio.voice.deleted", "deleted": True}
    assert problem(client.delete(f"{ROUTE}/{identity}")) == (404, "voice", "voice_not_found")
    assert listed(client) == ["default"]


def test_a_transcript_is_read_and_corrected_and_all_else_is_kept(client, tmp_path):
    original = encoded("flac", tone(2, 48000))
    voice = upload(client, "a/clip", original, ref_text="Helo.", consent="cons_1").json()
    del voice["warnings"]
    url = f"{ROUTE}/a/clip"
    assert client.get(url).json() == client.get(f"{ROUTE}/{voice['id']}").json() == voice

    voice["ref_text"] = "Hello there."
    assert client.post(url, json={"ref_text": " Hello\nthere."}).json() == voice
    voice |= {"ref_language": "ja", "models": ["brief"]}
    assert client.post(url, json={"ref_language": "ja"}).json() == voice
    for field, value in [("ref_text", "unreadable"), ("ref_language", "<en>"), ("name", "bob")]:
        assert problem(client.post(url, json={field: value})) == (400, field, None)
    assert client.get(url).json() == voice

    with zipfile.ZipFile(tmp_path / f"voices/.uploads/{voice['id']}.zip") as stored:
        record = json.loads(stored.read("voice.json"))
        assert (record["version"], record["consent"]) == (1, "cons_1")
        assert stored.read("clip") == original
    clip = decode_clip(client.get(f"{CLIP_ROUTE}/a/clip").content)
    np.testing.assert_allclose(clip.samples, tone(2, 48000), atol=1e-4)


def test_only_a_sound_upload_can_be_corrected(client, tmp_path):
    def correct(name):
        return problem(client.post(f"{ROUTE}/{name}", json={"ref_text": "New."}))

    paths = {n: tmp_path / f"voices/.uploads/{upload(client, n).json()['id']}.zip" for n in "ab"}
    paths["a"].write_bytes(b"damaged")
    with zipfile.ZipFile(paths["b"], "w") as newer:
        newer.writestr("voice.json", '{"version": 2}')
    (tmp_path / "voices/file.wav").write_bytes(CLIP)
    before = [path.read_bytes() for path in paths.values()]
    assert correct("a") == (400, "voice", None)
    assert {correct(n) for n in ("b", "file", "default")} == {(409, "voice", "voice_protected")}
    assert correct("nobody") == (404, "voice", "voice_not_found")
    assert [path.read_bytes() for path in paths.values()] == before
    assert client.get(f"{ROUTE}/file").json()["source"] == "file"


def test_every_wrong_length_is_refused_with_one_range(client):
    for seconds, fault in [(0.3, "short"), (0.7, "short"), (40, "long"), (70, "long")]:
        error = upload(client, clip=wav(tone(seconds, 8000), 8000)).json()["error"]
        assert error["param"] == "audio_sample" and f"too {fault}" in error["message"]
        assert error["message"].endswith("Use one of 1 to 10 seconds.")
    assert upload(client, clip=wav(tone(4))).json()["models"] == ["english"]


def test_an_upload_says_that_no_model_clones(store):
    voice = upload(serve(store, [READER])).json()
    assert voice["models"] == [] and "No model here clones" in voice["warnings"][0]


def test_the_openai_package(client):
    voices = openai.OpenAI(
        api_key="none", base_url=f"{client.base_url}/v1", http_client=client
    ).audio.voices
    fields = {"name": "ann", "consent": "cons_1", "audio_sample": ("ann.wav", CLIP, "audio/wav")}
    voice = voices.create(**fields, extra_body={"ref_text": "Hello."})
    assert type(voice).model_validate(voice.to_dict()).name == "ann"
    with pytest.raises(openai.ConflictError) as caught:
        voices.create(**fields)
    assert caught.value.request.headers["x-stainless-retry-count"] == "0"
    deleted = voices.delete(voice.id)
    assert type(deleted).model_validate(deleted.to_dict()).deleted
    with pytest.raises(openai.NotFoundError):
        voices.delete(voice.id)
    with pytest.raises(openai.BadRequestError, match="only from clips"):
        voices.create(type="prompt", name="bob", prompt="A deep voice.")


def test_files_dropped_in_while_serving(client, store, tmp_path):
    assert listed(client) == ["default"]
    (tmp_path / "voices").mkdir()
    (tmp_path / "voices/ann.wav").write_bytes(CLIP)
    (tmp_path / "voices/ann.txt").write_text("Hello.\n")
    assert (listed(client), store.get("ann").text) == (["default", "ann"], "Hello.")
    assert problem(upload(client)) == (409, "name", "voice_exists")
    assert "Delete" not in upload(client).text  # which only an upload allows
    for name in ("ann", "default"):
        assert problem(client.delete(f"{ROUTE}/{name}")) == (409, "voice", "voice_protected")
    assert (tmp_path / "voices/ann.wav").read_bytes() == CLIP


NAMES = [
    "<b>Ann</b> & \"co\"", "../../outside", "/rooted", "a\\b", "a/b", "..", ".", ".hidden",
    "ann.wav", "CON", "100%2F?x#y", "派蒙 👩‍🎤", "Zoë", "ann", "Ann", "ANN", "声" * 100,
]  # fmt: skip


def test_names_stay_text(client, store, tmp_path):
    created = [upload(client, name, ref_text=name).json() for name in NAMES]
    assert [voice["name"] for voice in created] == NAMES
    assert sorted(listed(client)) == sorted(["default", *NAMES])
    assert [store.get(name).text for name in NAMES] == NAMES
    assert store.get("Zoe\u0308").text == "Zoë"
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    expected = {f"voices/.uploads/{voice['id']}.zip" for voice in created}
    assert files - {"voices/.uploads/lock"} == expected
    for voice in created:
        # Clients resolve dots in a URL, and the test client unquotes twice.
        key = (
            voice["id"]
            if voice["name"] in (".", "..", "100%2F?x#y")
            else quote(voice["name"], safe="")
        )
        assert client.delete(f"{ROUTE}/{key}").json()["id"] == voice["id"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("filename", ["ann.txt", None])
def test_a_transcript_as_a_file_or_as_a_field(client, store, encoding, filename):
    text = "Café,\r\n你好.\r\n".encode(encoding)
    files = {
        "audio_sample": ("ann.wav", encoded("webm", tone(1, 48000))),
        "ref_text": (filename, text),
    }
    assert client.post(ROUTE, data={"name": "ann"}, files=files).status_code == 200
    assert store.get("ann").text == "Café, 你好."


@pytest.mark.parametrize(
    ("param", "cause", "fields"),
    [
        ("name", "empty", {"name": " "}),
        ("name", "longer than 100", {"name": "a" * 101}),
        ("name", "one line", {"name": "a\nb"}),
        ("name", "reserved", {"name": "Default"}),
        ("name", "form of a voice's id", {"name": "voice_" + "0" * 24}),
        ("ref_text", "longer than 1500", {"ref_text": "a" * 1501}),
        ("ref_language", "code", {"ref_language": "<en>"}),
        ("consent", "200", {"consent": "a" * 201}),
        ("audio_sample", "silent", {"clip": wav(tone() * 0)}),
        ("ref_text", "cannot read", {"ref_text": "unreadable"}),
        ("audio_sample", "too large", {"clip": bytes(10 * 2**20 + 1)}),
        ("audio_sample", "damaged", {"clip": CLIP[:30]}),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(client, param, cause, fields):
    response = upload(client, **fields)
    assert problem(response) == (400, param, None)
    assert cause in response.json()["error"]["message"]
    assert listed(client) == ["default"]


@pytest.mark.parametrize("kind", ["json", "data"])
def test_a_clip_that_is_not_a_file(client, kind):
    response = client.post(ROUTE, **{kind: {"name": "ann", "audio_sample": "clip.wav"}})
    assert problem(response) == (400, "audio_sample", None)


def test_the_limit_on_uploads(tmp_path):
    client = serve(VoiceStore(tmp_path, max_uploads=1))
    assert upload(client, "ann").status_code == 200
    assert problem(upload(client, "bob")) == (409, None, "voice_limit_reached")


def test_a_missing_folder_is_made_by_the_first_upload(client, tmp_path):
    assert (listed(client), list(tmp_path.iterdir())) == (["default"], [])
    assert upload(client).status_code == 200


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    client = serve(VoiceStore(tmp_path / "file/voices"))
    assert listed(client) == ["default"]
    assert problem(upload(client)) == (507, None, "storage_failed")


def test_a_read_only_folder_still_serves_its_voices(store, tmp_path, monkeypatch):
    """Injected, because permissions do not bind root."""
    store.create("ann", CLIP, "Hello.")

    def read_only(path, flags, *args, real=os.open, **options):
        if flags & (os.O_WRONLY | os.O_RDWR) and str(path).startswith(str(tmp_path)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real(path, flags, *args, **options)

    monkeypatch.setattr(os, "open", read_only)
    client = serve(store := VoiceStore(tmp_path / "voices"))
    for response in (upload(client, "bob"), client.delete(f"{ROUTE}/ann")):
        assert problem(response) == (507, None, "storage_failed")
        assert "Read-only" in response.text
    assert (listed(client), store.get("ann").text) == (["default", "ann"], "Hello.")
