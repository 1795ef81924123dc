"""The transcription route and voices' transcripts: with Whisper-tiny, and with a scripted ear."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
import torch
from support.serving import serving, wait_until
from support.sleeper import Sleeper
from support.standins_vibevoice import audio_file, noise

from stretto.engine import Engine, InputError, Passage, Transcript
from stretto.models.audio import clips
from stretto.models.recognition import Hints, Recogniser
from stretto.models.registry import Loader
from stretto.models.voice import DEFAULT_CLIP, DEFAULT_TRANSCRIPT, Clip, default_voice
from stretto.models.whisper.window import Reading
from stretto.server.commands.diagnosis import diagnose
from stretto.server.voices.cloning import NO_MODEL_CLONES
from stretto.server.voices.store import VoiceStore
from stretto.server.wer import disagree, word_error_rate

ROUTE, VOICES = "/v1/audio/transcriptions", "/v1/audio/voices"
WHISPER = "openai/whisper-tiny"
SECOND = audio_file(noise(24_000))
PASSAGES = Passage(0, 1.5, "a <b> &\n\nc ---> d", "0"), Passage(3599.9996, 3601.25, "Bye.")


class Ear(Recogniser):
    device, dtype, sample_rate, reserved_bytes = torch.device("cpu"), torch.float32, 16_000, 0
    names_speakers, languages = True, ("en", "zh")

    def __init__(self):
        self.open, self.listening, self.heard = threading.Event(), 0, []
        self.open.set()

    def listen(self, clip, hints, checkpoint):
        self.listening += 1
        try:
            assert self.listening == 1
            while not self.open.wait(0.005):
                checkpoint()
        finally:
            self.listening -= 1
        self.heard.append((clip.sample_rate, len(clip.samples), hints))
        warnings = ("It was cut off.",) if hints.prompt == "cut" else ()
        return Transcript("Hi. Bye.", clip.seconds, PASSAGES, warnings=warnings)


@pytest.fixture(scope="module")
def scripted():
    with serving(Engine({"ear": (ear := Ear()), "hummer": Sleeper()}, max_queue=2)) as server:
        server.ear = ear
        yield server


@pytest.fixture(scope="module")
def whisper():
    return Loader("cpu").load(WHISPER)


@pytest.fixture(scope="module")
def real(whisper, starter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    with serving(Engine({"whisper": whisper, "starter": starter}), voices=folder) as server:
        server.store = VoiceStore(folder)
        yield server


def client(server):
    plain = httpx.Client(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", http_client=plain, max_retries=0)


def post(server, audio=SECOND, timeout=60, **fields):
    return server.client.post(ROUTE, files={"file": audio}, data=fields, timeout=timeout)


def upload(server, name, audio=SECOND, **fields):
    return server.client.post(VOICES, files={"audio_sample": audio}, data={"name": name, **fields})


def assert_error(reply, status, param, words):
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (status, param) and words in error["message"]


def test_the_starters_speech_comes_back_as_its_text(real):
    text, api = "Thank you very much for your help this morning.", client(real).audio
    speech = api.speech.create(model="tts-1", voice="alloy", input=text, extra_body={"seed": 0})
    heard = api.transcriptions.create(
        model="whisper-1", file=("a.mp3", speech.content), response_format="verbose_json"
    )
    assert word_error_rate(text, heard.text) == 0 and heard.language == "english"
    [segment] = heard.segments
    assert 0 <= segment.start < 1 < segment.end <= heard.duration < 5
    type(heard).model_validate(heard.to_dict())


@pytest.mark.full
def test_noise_is_not_given_a_transcript(real):
    hiss = audio_file(np.random.default_rng(0).normal(0, 0.1, 80_000), 16_000)
    voice = upload(real, "noise", hiss).json()
    assert (voice["ref_text"], voice["heard"]) == ("", "") and "No words" in voice["warnings"][0]


def test_a_voice_gets_its_transcript_and_only_a_wrong_one_is_flagged(real):
    clip, wrong = DEFAULT_CLIP.read_bytes(), "The morning was bright and calm, so we walked down."
    written = upload(real, "written", clip, ref_language="en").json()
    assert written["warnings"] == [NO_MODEL_CLONES]
    assert not disagree(DEFAULT_TRANSCRIPT, written["heard"])
    assert real.store.get("written").text == written["ref_text"] == written["heard"]

    right = upload(real, "right", clip, ref_text=DEFAULT_TRANSCRIPT).json()
    assert right["warnings"] == [NO_MODEL_CLONES]
    warning, _ = upload(real, "wrong", clip, ref_text=wrong).json()["warnings"]
    assert written["heard"] in warning and real.store.get("wrong").text == wrong


@pytest.mark.full
def test_no_words_are_lost_or_doubled_between_windows(real):
    from support import SENTENCES

    text = " ".join(SENTENCES[:30])
    speech = real.speak(text, seed=0, response_format="flac", stream=False).content
    heard = post(real, speech, 300, response_format="verbose_json").json()
    print(f"{word_error_rate(text, heard['text']):.1%} in {heard['duration']} s")
    assert heard["duration"] > 65 and word_error_rate(text, heard["text"]) < 0.08
    times = [time for segment in heard["segments"] for time in (segment["start"], segment["end"])]
    assert times == sorted(times) and heard["duration"] - 2 < times[-1] <= heard["duration"]


@pytest.mark.full
def test_check_reports_word_errors():
    findings = {each.subject: each for each in diagnose("starter", "cpu", "auto", [WHISPER])}
    assert findings["Word errors: speech"].passed and findings["Word errors: known clip"].passed


def test_whisper_reports_a_cut_and_refuses_a_prompt_it_would_cut(whisper, monkeypatch):
    clip = Clip(clips.decode_recording(DEFAULT_CLIP.read_bytes(), 16_000, bool).samples, 16_000)
    with pytest.raises(InputError, match="Whisper takes 223"):
        whisper.listen(clip, Hints("en", "a b " * 200), bool)
    monkeypatch.setattr(whisper.reader, "most_tokens", 5)
    transcript = whisper.listen(clip, Hints("en", "Harbor<|endoftext|>"), bool)
    assert transcript.text.lower().startswith("the morning")
    assert f"0.0 to {default_voice().clip.seconds:.1f} s was cut off" in transcript.warnings[0]


@pytest.mark.parametrize(
    ("output", "cut", "seconds", "spans", "done"),
    [
        ("0 a 5 5 a 9", False, 30, [(0, 5), (5, 9)], 30),
        ("0 a 5 5 a 9 10", False, 30, [(0, 5), (5, 9)], 9),  # a passage runs over the edge
        ("0 a 5 5 a", False, 30, [(0, 5)], 5),
        ("0 a 5 5 a", False, 8, [(0, 5), (5, 8)], 8),
        ("0 a 5 5 a", True, 8, [(0, 5)], 5),
        ("0 a 5", True, 30, [(0, 5)], 5),
        ("0 a", True, 30, [(0, 30)], 30),
        ("0 a 0 0", False, 30, [(0, 0)], 30),
        ("0", False, 30, [], 30),
    ],
)
def test_the_next_window_starts_after_the_last_whole_passage(
    whisper, output, cut, seconds, spans, done
):
    first = whisper.reader.first_time
    tokens = [7 if word == "a" else first + 50 * int(word) for word in output.split()]
    found, used = whisper._passages(Reading(tokens, cut, {}), seconds * 16_000)
    assert ([(a / 16_000, b / 16_000) for a, b, _ in found], used / 16_000) == (spans, done)


def test_every_format_as_the_openai_package_reads_it(scripted):
    def ask(kind, **fields):
        create = client(scripted).audio.transcriptions.create
        return create(model="whisper-1", file=SECOND, response_format=kind, **fields)

    assert ask("json", language="en-GB", prompt=" Ann ", temperature=0).text == "Hi. Bye."
    assert scripted.ear.heard[-1] == (16_000, 16_000, ("en", "Ann"))
    assert ask("text") == "Hi. Bye.\n"
    assert ask("srt") == (
        "1\n00:00:00,000 --> 00:00:01,500\na <b> &\nc -→ d\n\n"
        "2\n01:00:00,000 --> 01:00:01,250\nBye.\n\n"
    )
    assert ask("vtt") == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\n<v 0>a &lt;b&gt; &amp;\nc ---&gt; d\n\n"
        "01:00:00.000 --> 01:00:01.250\nBye.\n\n"
    )
    for kind in ("verbose_json", "diarized_json"):
        reply = ask(kind, timestamp_granularities=["segment"])
        type(reply).model_validate(reply.to_dict())
        assert (reply.duration, reply.segments[0].speaker, reply.segments[1].end) == (
            1,
            "0",
            3601.25,
        )


def test_warnings_reach_the_client_in_every_format(scripted):
    assert post(scripted, prompt="cut").json()["warnings"] == ["It was cut off."]
    reply = post(scripted, prompt="cut", response_format="vtt")
    assert reply.headers["x-transcript-warning"] == "It was cut off." and "NOTE It" in reply.text


def test_cosyvoices_instruction_is_not_expected_in_the_clip(scripted):
    text = "You are a helpful assistant.<|endofprompt|>Hi. Bye."
    voice = upload(scripted, "prefixed", ref_text=text).json()
    assert (voice["ref_text"], voice["warnings"]) == (text, [])


def test_heard_words_that_the_model_cannot_read_do_not_refuse_the_voice(scripted, monkeypatch):
    def check(voice, name=None):
        if voice.text:
            raise InputError("This model cannot read that.", "ref_text")

    monkeypatch.setattr(scripted.engine, "check_voice", check)
    voice = upload(scripted, "foreign").json()
    assert (voice["ref_text"], voice["heard"]) == ("", "Hi. Bye.")
    assert "cannot read that" in voice["warnings"][0]


def test_silence_has_no_words(scripted):
    assert post(scripted, audio_file(np.zeros(8000))).json()["text"] == ""


def test_refusals_name_their_cause(scripted, real):
    for fields, status, param, words in [
        ({"model": "hummer"}, 400, "model", "cannot transcribe. These can: ear"),
        ({"model": "other"}, 404, "model", "Known models: ear"),
        ({"language": "xx"}, 400, "language", "en, zh"),
        ({"prompt": "a" * 2001}, 400, "prompt", "2,000"),
        ({"response_format": "xml"}, 400, "response_format", "verbose_json"),
        ({"stream": "true"}, 400, "stream", "whole"),
        ({"timestamp_granularities[]": "word"}, 400, "timestamp_granularities", "not words"),
        ({"audio": b"text"}, 400, "file", "not audio"),
        ({"audio": SECOND[:9000]}, 400, "file", "truncated"),
        ({"audio": audio_file(noise(100))}, 400, "file", "too short"),
        ({"audio": bytes(25 * 2**20 + 1)}, 413, None, "25 MiB"),
    ]:
        assert_error(post(scripted, **fields), status, param, words)
    assert_error(scripted.client.post(ROUTE, data={"file": "a.wav"}), 400, "file", "multipart")
    assert_error(scripted.speak(model="ear"), 400, "model", "cannot speak. These can: hummer")
    assert_error(post(real, response_format="diarized_json"), 400, "response_format", "speakers")


def test_a_long_recording_has_its_own_limits(scripted, monkeypatch):
    long = audio_file(np.tile(noise(48_000), 200), 48_000)
    assert len(long) > 16 * 2**20 and post(scripted, long).json()["usage"]["seconds"] == 200
    monkeypatch.setattr(clips, "RECORDING", clips.RECORDING._replace(most_seconds=3))
    assert_error(post(scripted, long), 400, "file", "too long: the limit is 3 seconds")


def test_the_first_speech_model_is_the_default_and_either_kind_may_be_absent(scripted):
    listed = scripted.client.get("/v1/models").json()["data"]
    assert [(m["id"], m["task"]) for m in listed] == [
        ("hummer", "speech"),
        ("ear", "transcription"),
    ]
    recognisers = dict.fromkeys(("whisper-1", "gpt-transcribe", "gpt-4o-transcribe"), "ear")
    for theirs, ours in (recognisers | {"gpt-4o": "hummer"}).items():
        assert scripted.client.get(f"/v1/models/{theirs}").json()["id"] == ours
    assert scripted.speak().status_code == 200
    with serving(Engine(Ear())) as server:
        assert post(server).json()["text"] == "Hi. Bye."
        assert_error(server.speak(), 400, "model", "No model here can")
        assert server.client.get("/v1/audio/models").json() == {"models": []}
        assert server.client.get("/metrics").status_code == 200
    with serving(Engine(Sleeper())) as server:
        assert_error(post(server), 404, "model", "--model openai/whisper-base")
        assert "heard" not in upload(server, "plain").json()


def test_waiting_is_bounded_and_takes_turns(scripted):
    scripted.ear.open.clear()
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(post, scripted) for _ in range(3)]
        try:
            wait_until(lambda: scripted.engine.health()["recordings"] == 3)
            assert_error(post(scripted), 429, None, "queue is full")
            assert_error(upload(scripted, "unheard"), 429, None, "queue is full")
            [warning] = upload(scripted, "unheard", ref_text="Hi.").json()["warnings"]
            assert "was not checked" in warning
            assert_error(upload(scripted, "unheard"), 409, "name", "already")
        finally:
            scripted.ear.open.set()
    assert [reply.result().status_code for reply in replies] == [200] * 3


@pytest.mark.parametrize("route", [ROUTE, VOICES])
def test_a_disconnect_cancels_the_work(scripted, route):
    ear, files = scripted.ear, {"file": SECOND, "audio_sample": SECOND}
    ear.open.clear()
    request = httpx.Request("POST", scripted.url + route, files=files, data={"name": "gone"})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    try:
        with scripted.connect() as connection:
            connection.sendall(f"POST {route} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
            wait_until(lambda: ear.listening, 10)
        wait_until(lambda: not ear.listening and not scripted.engine.health()["recordings"], 10)
    finally:
        ear.open.set()
    assert "gone" not in scripted.client.get(VOICES).text


def test_stopping_ends_a_transcription_with_an_error():
    (ear := Ear()).open.clear()
    with ThreadPoolExecutor(1) as pool:
        with serving(Engine(ear), grace=0) as server:
            url, options = server.url + ROUTE, {"files": {"file": SECOND}, "trust_env": False}
            reply = pool.submit(httpx.post, url, **options)
            wait_until(lambda: ear.listening)
        assert_error(reply.result(), 500, None, "stopped")


@pytest.mark.parametrize(
    ("said", "heard", "rate", "flagged"),
    [
        ("It's $5, Dr. Lee!", "its five dollars doctor lee", 0, False),
        ("We walked to the harbour.", "We walked to the harbor", 0.2, False),
        ("one two three four", "one three four five six", 0.75, True),
        ("今天天气很好。", "今天天气真好", 1 / 6, True),
        ("这个问题很难。", "這個問題很難", 0, False),
        ("Hello there.", "", 1, True),
        ("...", "Hello", 1, True),
    ],
)
def test_error_rates(said, heard, rate, flagged):
    assert (word_error_rate(said, heard), disagree(said, heard)) == (pytest.approx(rate), flagged)
