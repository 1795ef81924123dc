"""Each part of the playground, used once."""

import os
import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browsing import HEARD, RAMP, site
from support.clip_files import tone, wav
from support.playground import (
    PHONE,
    TIME,
    expect_choice,
    press,
    problems,
    save_voice,
    store_voice,
    stored,
)
from support.serving import decode, wait_until

MARKUP = "<img src=x onerror=alert(1)>  <b>\"Ann\" & 'Bo'</b>"
AWKWARD = "It's $HOME `id` $(id) !! \\n %s \\\\ \"q\"\n\t@é 你好 🙂 \x7f\u202e\x1b[0m'"
KEY = "sk/Open=(sesame)%41+é"


def run_curl(page, folder, **variables):
    """The audio, or else what the command printed."""
    environment = {"PATH": os.environ["PATH"], **variables}
    command = page.locator("#curl").input_value().encode()
    shell = subprocess.run(["sh"], input=command, cwd=folder, env=environment, capture_output=True)
    file = folder / "speech.wav"
    assert list(folder.iterdir()) == ([] if shell.returncode else [file])
    return shell.stderr.decode() if shell.returncode else decode(file.read_bytes())[0]


def test_the_page_loads_only_its_own_files_and_labels_its_controls(page, host):
    policy = host.client.get(host.home).headers["content-security-policy"]
    assert policy.startswith("default-src 'none';") and not re.search(r"unsafe|http|\*", policy)
    loaded = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert loaded and all(url.startswith(host.home) for url in loaded)
    assert host.client.get(host.home + "playground/__init__.py").status_code == 404
    unlabelled = "(all) => all.filter((e) => !e.labels.length && !e.ariaLabel).map((e) => e.id)"
    assert page.locator("input, select, textarea").evaluate_all(unlabelled) == []


def test_speech_plays_as_it_arrives_then_replays_without_gaps_and_downloads(page, host):
    def drawn():
        return page.evaluate("document.querySelector('#waveform').toDataURL()")

    def heard():
        starts, pieces = zip(*page.evaluate("heard.splice(0)"), strict=True)
        pieces = [np.array(piece.split(","), np.float32) for piece in pieces]
        np.testing.assert_allclose(np.concatenate(pieces), RAMP, atol=1e-4)
        return np.diff(starts) - [len(piece) for piece in pieces[:-1]]

    empty = drawn()
    host.model.gate.clear()
    page.get_by_label("Text", exact=True).fill(MARKUP)
    page.get_by_label("Language").select_option("English")
    page.get_by_label("Speed").fill("1.25")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#first-audio")).to_have_text(TIME)
    assert page.evaluate("heard.length") and drawn() != empty
    [request] = host.model.requests
    assert (request.text, request.language, request.speed) == (MARKUP, "en", 1.25)

    page.wait_for_timeout(350)  # longer than the first chunk
    host.model.gate.set()
    expect(page.locator("#status")).to_have_text("Done.")
    expect(page.locator("#length")).to_have_text("600 ms")
    expect(page.locator("#stalls")).to_have_text(re.compile("^[1-9]$"))
    assert heard().min() > -1e-6  # no overlap
    press(page, "Replay")
    np.testing.assert_allclose(heard(), 0, atol=1e-6)

    with page.expect_download() as download:
        press(page, "Download WAV")
    file = download.value.path().read_bytes()
    fields = {"input": "Hi", "response_format": "wav"}
    assert file == host.client.post(host.home + "v1/audio/speech", json=fields).content


@pytest.mark.parametrize(
    ("start", "stop", "status", "streams"),
    [("Speak", "Stop", "#status", 1), ("Start 8 streams", "Stop streams", "#ensemble-status", 8)],
)
def test_stopping_cancels_on_the_server(page, host, start, stop, status, streams):
    def active():
        health = host.engine.health()
        return health["running"] + health["queued"]

    host.model.segments = 100_000
    press(page, start)
    wait_until(lambda: len(host.model.requests) == streams)  # all at once, as none has ended
    press(page, stop)
    expect(page.locator(status)).to_have_text("Stopped.")
    wait_until(lambda: not active(), 10)
    expect(problems(page)).to_have_count(0)


def test_failures_are_shown_in_words(page, host):
    problem = page.locator("#problem")
    host.model.refused = "<b>"
    page.get_by_label("Text", exact=True).fill(MARKUP)
    press(page, "Speak")
    expect(problem).to_have_js_property("textContent", f"Cannot say {MARKUP}")

    host.model.refused, host.model.broken = None, True
    host.model.gate.clear()
    press(page, "Speak")
    expect(page.locator("#first-audio")).to_have_text(TIME)
    host.model.gate.set()
    expect(problem).to_contain_text("The stream broke off")
    expect(page.get_by_role("button", name="Download WAV")).to_be_enabled()

    page.route("**/speech", lambda route: route.fulfill(status=502, body="<b>Gateway"), times=1)
    press(page, "Speak")
    expect(problem).to_have_text("The server answered with status 502.")
    page.route("**/speech", lambda route: route.abort(), times=1)
    press(page, "Speak")
    expect(problem).to_have_text("The server cannot be reached.")


def test_eight_streams_share_a_timeline_and_fail_one_by_one(page, host):
    page.get_by_label("Model").select_option("other")
    page.get_by_label("Speed").fill("1.5")
    host.other.refused = "parcel"
    press(page, "Start 8 streams")
    expect(page.locator("#ensemble-status")).to_contain_text("7 of 8 finished: 4.20 s of speech")
    expect(page.locator("#ensemble-problem")).to_contain_text("Cannot say Your parcel")
    expect(page.locator("td.first-audio")).to_have_text([TIME] * 3 + ["–"] + [TIME] * 4)
    expect(page.locator("td.stalls").nth(3)).to_have_text("Failed")
    assert [request.speed for request in host.other.requests] == [1.5] * 7
    tracks = page.locator("td canvas").evaluate_all("(all) => all.map((c) => c.toDataURL().length)")
    assert min(tracks) == tracks[3] < tracks[0]  # the only picture with no waveform in it


def test_a_socket_that_closes_early_is_reported(page, host):
    host.model.segments = 100_000
    page.evaluate("""() => {
      const send = WebSocket.prototype.send;
      WebSocket.prototype.send = function (data) { send.call(window.socket = this, data) };
    }""")
    press(page, "Start 8 streams")
    wait_until(lambda: len(host.model.requests) == 8)
    page.evaluate("socket.close()")
    expect(page.locator("#ensemble-problem")).to_contain_text("closed before the streams ended")
    expect(page.locator("td.stalls")).to_have_text(["Failed"] * 8)


def test_a_voices_whole_life(page, host):
    page.locator("#model").select_option("reader")
    save_voice(page, MARKUP, transcript="")
    dialog, transcript = page.get_by_role("dialog"), page.get_by_label("What the clip says")
    expect(dialog).to_contain_text("This is what was heard")
    expect(transcript).to_have_value(HEARD)
    press(page, "Close")
    row = page.get_by_role("listitem", name=MARKUP)
    expect(row).to_contain_text("3.0 s · for ramps, other")
    expect(row.locator(".said")).to_have_text(HEARD)

    press(row, "Edit")
    transcript.fill("Corrected <b>.")
    page.locator("#edit-language").select_option("English")
    press(page, "Save transcript")
    expect(row.locator(".said")).to_have_text("Corrected <b>.")
    expect_choice(page, "ramps", MARKUP)
    press(page, "Speak")
    expect(page.locator("#first-audio")).to_have_text(TIME)
    voice = host.model.requests[0].voice
    assert (voice.clip.seconds, voice.text, voice.language) == (3, "Corrected <b>.", "en")

    page.evaluate("""() => {
      const play = Audio.prototype.play;
      Audio.prototype.play = function () { return play.call(window.clip = this) };
    }""")
    press(row, "Play clip")
    wait_until(lambda: page.evaluate("window.clip?.duration") == 3, 30)

    page.confirms = False
    press(row, "Delete")
    assert stored(host) == [MARKUP]
    page.confirms = True
    press(row, "Delete")
    expect(row).to_have_count(0)
    expect_choice(page, "ramps", "default")
    assert stored(host) == []


def test_at_phone_width_all_fits_and_an_error_is_in_view(page, host):
    store_voice(host, "w" * 100)
    page.set_viewport_size(PHONE)
    page.reload()
    expect(page.locator(".said")).to_have_text(HEARD)
    expect(page.locator("tbody th").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    text, speak = (page.locator(each).bounding_box() for each in ("#text", "#speak"))
    assert speak["y"] + speak["height"] - text["y"] < PHONE["height"]  # so marked words are seen
    host.model.refused = "first"
    page.get_by_label("Text", exact=True).press("Control+Enter")
    expect(problems(page)).to_be_in_viewport(ratio=1)


def test_a_voice_is_recorded(page, host):
    press(page, "Add a voice")
    page.get_by_label("Name", exact=True).fill("recorded")
    page.locator("#transcript").fill(HEARD)
    press(page, "Record")
    expect(page.locator("#clip-note")).to_contain_text("Recording")
    page.wait_for_timeout(1200)  # the fake microphone beeps once a second
    press(page, "Stop recording")
    expect(page.get_by_label("The clip", exact=True)).to_be_visible()
    press(page, "Save voice")
    expect_choice(page, "ramps", "recorded")
    press(page, "Speak")
    expect(page.locator("#first-audio")).to_have_text(TIME)
    voice = host.model.requests[0].voice
    assert voice.clip.seconds >= 0.5 and voice.language == "auto"


@pytest.mark.parametrize("text", [AWKWARD, AWKWARD + "好" * 45_000], ids=["short", "over 128 KiB"])
def test_the_copied_curl_line_runs(page, host, tmp_path, text):
    page.locator("#text").evaluate("(box, text) => { box.hidden = true; box.value = text }", text)
    press(page, "Copy as curl")
    expect(page.locator("#curl-note")).to_have_text("Copied.")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == page.locator("#curl").input_value() and copied.isprintable()
    np.testing.assert_allclose(run_curl(page, tmp_path), RAMP, atol=1e-4)
    assert host.model.requests[0].text == text


def test_plain_http_copies_without_the_clipboard_and_explains_the_microphone(page):
    page.evaluate("""() => {
      window.clipboard = navigator.clipboard;
      delete Navigator.prototype.clipboard;
      delete Navigator.prototype.mediaDevices;
    }""")
    press(page, "Copy as curl")
    expect(page.locator("#curl-note")).to_have_text("Copied.")
    assert page.evaluate("clipboard.readText()") == page.locator("#curl").input_value()
    press(page, "Add a voice")
    press(page, "Record")
    expect(page.locator("#voice-problem")).to_contain_text("only on HTTPS or localhost")


def test_a_key_is_asked_for_and_kept_out_of_urls_and_curl(page, tmp_path):
    expect(page.get_by_label("API key")).to_be_hidden()
    with site(api_key=KEY) as locked:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.on("websocket", lambda socket: urls.append(socket.url))
        page.goto(locked.home)
        expect(page.get_by_label("API key")).to_be_focused()
        press(page, "Start 8 streams")
        expect(page.locator("#ensemble-problem")).to_contain_text("API key")
        page.get_by_label("API key").fill("wröng 钥匙")
        press(page, "Use key")
        expect(page.locator("#key-note")).to_contain_text("refused")
        press(page, "Speak")
        expect(problems(page)).to_contain_text("API key")
        page.get_by_label("API key").fill(KEY)
        press(page, "Use key")
        expect(page.get_by_label("API key")).to_be_hidden()
        expect(problems(page)).to_have_count(0)

        press(page, "Speak")
        expect(page.locator("#first-audio")).to_have_text(TIME)
        press(page, "Start 8 streams")
        expect(page.locator("#ensemble-status")).to_contain_text("8 of 8 finished")
        press(page, "Copy as curl")
        expect(page.locator("#curl-note")).to_contain_text("Set STRETTO_API_KEY")
        assert KEY not in " ".join([*urls, page.url, page.locator("#curl").input_value()])
        assert "export STRETTO_API_KEY=" in run_curl(page, tmp_path)
        assert "The key is not the one" in run_curl(page, tmp_path, STRETTO_API_KEY="wrong")
        assert len(run_curl(page, tmp_path, STRETTO_API_KEY=KEY)) == len(RAMP)


def test_the_api_reference_runs_its_examples_with_only_this_server(page, host):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.get_by_role("link", name="API reference").click()

    def opened(title):
        route = page.locator("details", has=page.get_by_text(title, exact=True))
        route.locator("summary").click()
        return route

    speech = opened("POST /v1/audio/speech")
    expect(speech.locator("tr", has_text="response_format").first).to_contain_text("mp3, opus")
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    speech.get_by_role("button", name="Send").click()
    expect(speech.locator("output")).to_contain_text("200 audio/wav")

    upload = opened("POST /v1/audio/voices")
    upload.get_by_label("name").fill("a/b")
    clip = {"name": "clip.wav", "mimeType": "audio/wav", "buffer": wav(tone())}
    upload.get_by_label("audio_sample").set_input_files(clip)
    upload.get_by_role("button", name="Send").click()
    expect(upload.locator("output")).to_contain_text('"name":"a/b"')
    delete = opened("DELETE /v1/audio/voices/{voice}")
    delete.get_by_label("voice").fill("a/b")
    delete.get_by_role("button", name="Send").click()
    expect(delete.locator("output")).to_contain_text('"deleted":true')
    assert all(url.startswith((host.home, "blob:")) for url in asked)


def test_a_redirect_keeps_the_prefix():
    with site() as server:
        for path, query in (("docs", ""), ("v1/audio/models", "?a=%26")):
            reply = server.client.get(f"{server.home}{path}/{query}", follow_redirects=True)
            assert reply.raise_for_status().url == server.home + path + query
