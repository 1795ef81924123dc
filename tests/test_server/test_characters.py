"""A collection behind the routes: its characters' voices, and files that change under them."""

import asyncio
import logging
import threading

import pytest
from support.clip_files import tone, wav
from support.collecting import collection_engine, config, write
from support.serving import serving
from support.speaking import Hummer
from support.standins import hear

from stretto.engine import InputError, Request
from stretto.models.gpt_sovits import folders

TTS = {"text": "Hi.", "text_lang": "en", "prompt_lang": "en"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("collection")
    write(
        root, "Ann/ann-e5.ckpt", "Ann/ann_e8_s9.pth", "Ann/one.wav", "Ann/two.wav", "Ann/bare.wav"
    )
    emotions = {"sad": ("one.wav", "Alas.", "en"), "default": ("two.wav", "Hello.", "英文")}
    write(root, "Ann/infer_config.json", note=config(emotions))
    write(
        root,
        "原神/派蒙/p.pth",
        "原神/派蒙/【开心】好耶.wav",
        "原神/派蒙/【中立】短.wav",
        "Mute/m.pth",
    )
    (root / "原神/派蒙/【中立】短.wav").write_bytes(wav(tone(1)))
    return root


@pytest.fixture(scope="module")
def server(folder):
    with serving(collection_engine(folder)) as running:
        yield running


def heard(server, reply):
    assert reply.status_code == 200, reply.text
    return " ".join(map(str, server.engine.spoken[-1]))


def said(server, **fields):
    return heard(server, server.speak("Hi.", response_format="pcm", **fields))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"voice": "Ann"}, "ann-e5 ann_e8_s9 Hello."),
        ({"voice": "Ann/sad", "model": "tts-1"}, "ann-e5 ann_e8_s9 Alas."),
        ({"voice": "Ann/sad", "ref_text": "Other."}, "ann-e5 ann_e8_s9 Other."),
        ({"model": "Ann", "voice": "alloy"}, "ann-e5 ann_e8_s9 Hello."),
        ({"voice": "派蒙"}, "p 好耶"),
        ({"voice": "Ann/sad", "model": "派蒙"}, "p Alas."),
        ({"model": "Mute"}, "m None"),
    ],
)
def test_a_name_selects_its_model_and_clip(server, fields, expected):
    assert said(server, **fields) == expected


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("派蒙/开心", "", "p 好耶"),
        ("ann/sad", "", "ann-e5 ann_e8_s9 Alas."),
        ("./参考音频/Ann/sad.wav", "Ann/sad", "ann-e5 ann_e8_s9 Alas."),
        ("./参考音频/Ann/bare.wav", "Ann/bare", "ann-e5 ann_e8_s9 "),
    ],
)
def test_api_v2_takes_a_characters_name_as_its_clip(server, path, text, expected):
    body = TTS | {"ref_audio_path": path, "prompt_text": text}
    assert heard(server, server.client.post("/", json=body)) == expected


def test_characters_are_listed_and_protected(server):
    names = ["Ann", "Ann/bare", "Ann/default", "Ann/sad", "派蒙", "派蒙/中立", "派蒙/开心"]
    assert [each["voice_id"] for each in server.client.get("/speakers").json()] == names
    listed = server.client.get("/v1/audio/voices").json()["voices"][1:]
    assert [(each["name"], each["source"]) for each in listed] == [(n, "character") for n in names]
    assert said(server, voice={"id": listed[3]["id"]}).endswith("Alas.")
    assert server.client.delete("/v1/audio/voices/Ann/sad").status_code == 409
    upload = {"data": {"name": "Ann"}, "files": {"audio_sample": wav(tone())}}
    assert server.client.post("/v1/audio/voices", **upload).status_code == 409
    reply = server.speak(voice="Ann/glad")
    assert reply.status_code == 404 and "Ann/sad" in reply.text and "派蒙" not in reply.text


def test_a_character_can_be_the_default_voice_and_a_stored_voice_hides_one(folder, tmp_path):
    write(tmp_path, "Ann.wav")
    write(tmp_path, "Ann.txt", note="Stored.")
    with serving(collection_engine(folder), voices=tmp_path, default_voice="派蒙") as server:
        assert said(server) == "p 好耶"
        assert said(server, model="Ann").endswith("Hello.")
        assert said(server, model="Ann", voice="Ann").endswith("Stored.")


def test_changes_on_the_disk_apply_to_the_next_request(tmp_path, caplog):
    root = tmp_path / "models"
    write(root, "Ann/a-e1.ckpt", "Ann/a.pth", "Ann/【a】One.wav", "Pack.zip")
    write(tmp_path, "secret.wav")
    with caplog.at_level(logging.WARNING), serving(collection_engine(root)) as server:
        assert said(server, voice="Ann") == said(server, model="Ann") == "a-e1 a One"
        (root / "Ann/a-e2.ckpt").write_bytes(b"PK\x03\x04 is still being copied")
        assert said(server, voice="Ann") == "a-e1 a One" and len(server.engine.loads) == 1
        write(root, "Ann/a-e2.ckpt")
        assert said(server, model="Ann") == "a-e2 a One"
        write(root, "Ann/a.pth", note="b")
        (root / "Ann/【a】One.wav").rename(root / "Ann/【a】Two.wav")
        assert said(server, voice="Ann") == "a-e2 b Two"
        assert len(server.engine._models.on_demand) == 1

        write(root, "Bo/b.pth", "Bo/【a】Three.wav")
        assert heard(server, server.client.get("/tts", params=TTS | {"ref_audio_path": "Bo"}))
        (root / "Bo/【a】Three.wav").unlink()
        (root / "Bo/【a】Three.wav").symlink_to(tmp_path / "secret.wav")
        assert "inside the models folder" in server.speak(voice="Bo").json()["error"]["message"]
    assert [caplog.text.count(name) for name in ("Pack.zip", "a-e2.ckpt")] == [1, 1]


def test_a_request_keeps_the_weights_that_it_began_with(tmp_path, monkeypatch):
    monkeypatch.setattr("stretto.engine.input_processor.IDLE_WRITER_SECONDS", 0)
    write(tmp_path, "Ann/a-e1.ckpt", "Ann/a.pth")

    async def scenario():
        written = asyncio.Event()

        async def more():
            await written.wait()
            yield "Two."

        async with collection_engine(tmp_path) as engine:
            stream = await engine.stream(Request(text="One.", model="Ann"), more())
            [older] = engine._models.on_demand.values()
            chunks = aiter(stream)
            await anext(chunks)
            while not older.is_idle:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            write(tmp_path, "Ann/a-e2.ckpt")
            await hear(engine, Request(text="New.", model="Ann"))
            await engine._models._unload(older)
            written.set()
            async for _ in chunks:
                pass
            return [spoken[0] for spoken in engine.spoken]

    assert asyncio.run(scenario()) == ["a-e1", "a-e2", "a-e1"]


def test_a_scan_is_shared_and_holds_up_no_request_for_a_known_model(folder, monkeypatch):
    read, threads, scanning, spoken = folders.Walk.homes, [], threading.Event(), threading.Event()

    def slow(walk):
        threads.append(threading.current_thread())
        scanning.set()
        assert spoken.wait(60)
        return read(walk)

    async def scenario():
        async with collection_engine(folder) as engine:
            monkeypatch.setattr(folders.Walk, "homes", slow)
            first = asyncio.create_task(engine.models())
            await asyncio.to_thread(scanning.wait)
            listings = asyncio.gather(first, *(engine.models() for _ in range(20)))
            for name in ("reader", "Ann"):
                await hear(engine, Request(text="Hi.", model=name))
            spoken.set()
            return await listings

    assert {len(listing) for listing in asyncio.run(scenario())} == {4}
    assert len(threads) == 2 and threading.current_thread() not in threads


class Choosy(Hummer):
    def __init__(self, longest):
        super().__init__(4, clones=True)
        self.longest, self.heard = longest, []

    def check_voice(self, voice):
        if voice.clip.seconds > self.longest:
            raise InputError(f"Over {self.longest} s.", "ref_audio")

    def prompts(self, request):
        self.heard += [round(request.voice.clip.seconds)] if request.voice else []
        return super().prompts(request)


def test_a_voice_goes_to_the_first_model_that_takes_its_clip(tmp_path):
    for seconds in (1, 3, 5):
        (tmp_path / f"{seconds}.wav").write_bytes(wav(tone(seconds)))
    brief, patient = Choosy(2), Choosy(4)
    engine = collection_engine(None, reader=Hummer(4), brief=brief, patient=patient)
    with serving(engine, voices=tmp_path) as server:
        replies = [server.speak(voice=name, response_format="pcm") for name in "13315"]
        assert server.client.post("/tts", json=TTS | {"ref_audio_path": "3.wav"}).is_success
    assert (brief.heard, patient.heard) == ([1, 1], [3, 3, 3])
    assert replies[-1].status_code == 400 and "Over 2 s." in replies[-1].text
