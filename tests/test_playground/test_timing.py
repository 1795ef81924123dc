"""Replies that come late, and actions that overlap."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from support.browsing import HEARD, site
from support.playground import expect_choice, press, problems, save_voice, store_voice, stored
from support.serving import wait_until

pytestmark = pytest.mark.full


@contextmanager
def delayed(page, pattern):
    """The server answers these requests at once, and the page hears it when the block ends."""
    replies, holding = [], True

    def hold(route):
        if holding:
            replies.append((route, route.fetch()))
        else:
            route.fallback()

    page.route(pattern, hold)
    yield lambda: wait_until(lambda: page.evaluate("1") and replies, 30)
    holding = False
    for route, response in replies:
        route.fulfill(response=response)
    page.wait_for_timeout(300)  # for whatever the page should not do with them


def with_voices(page, host, *names):
    for name in names:
        store_voice(host, name)
    page.reload()
    expect(page.locator(".said")).to_have_text([HEARD] * len(names))


def test_a_cancelled_voice_is_not_kept_and_leaves_the_form_alone(page, host):
    host.ear.gate.clear()
    save_voice(page, "cancelled")
    expect(page.locator("#voice-status")).to_have_text("Saving…")
    wait_until(lambda: page.evaluate("1") and host.ear.clips)
    press(page, "Cancel")
    press(page, "Add a voice")
    page.get_by_label("Name", exact=True).fill("next")
    with page.expect_response(lambda response: response.url.endswith("/voices/default")):
        host.ear.gate.set()  # The page ends by loading its lists again.
    assert stored(host) == []
    expect(page.get_by_label("Name", exact=True)).to_have_value("next")
    press(page, "Save voice")
    expect_choice(page, "ramps", "next")


def test_words_are_marked_as_they_are_played(page):
    page.get_by_label("Text", exact=True).fill("𠮷 <b>one</b>\ntwo three")
    with page.expect_response("**/speech") as speech:
        press(page, "Speak")
    expect(page.locator("#status")).to_have_text("Done.")
    assert speech.value.request.post_data_json["timestamps"] == "word"
    # The audio's clock is held at the take's start, and then at its end.
    page.evaluate("""() => {
      window.now = 0;
      Object.defineProperty(BaseAudioContext.prototype, "currentTime", { get: () => now });
      AudioBufferSourceNode.prototype.start = AudioBufferSourceNode.prototype.stop = () => {};
    }""")
    press(page, "Replay")
    expect(page.locator("mark")).to_have_text("𠮷")
    page.evaluate("now = 0.64")
    expect(page.locator("mark")).to_have_text("three")
    press(page, "Stop")
    expect(page.locator("mark")).to_have_count(0)


def test_a_refusal_keeps_the_last_take_and_replay_stops_the_streams(page, host):
    press(page, "Speak")
    expect(page.locator("#status")).to_have_text("Done.")
    host.model.refused = "first"
    press(page, "Speak")
    expect(problems(page)).to_contain_text("Cannot say")
    expect(page.locator("#length")).to_have_text("600 ms")
    page.locator("#text").evaluate("(box) => box.value = ''")
    press(page, "Speak")
    expect(problems(page)).to_have_text(["Type something to say first."])

    host.model.refused, host.model.segments = None, 100_000
    press(page, "Start 8 streams")
    expect(page.locator("#ensemble-status")).to_have_text("Streaming…")
    expect(problems(page)).to_have_count(0)
    press(page, "Replay")
    expect(page.locator("#ensemble-status")).to_have_text("Stopped.")


def test_the_last_choice_wins_however_late_the_server_answers(page, host):
    with_voices(page, host, "ann", "bo")
    with delayed(page, "**/voices/*") as asked:
        page.locator("#voice").select_option("ann")
        asked()
        page.locator("#model").select_option("reader")
        page.locator("#voice").select_option("bo")
        press(page, "Speak")
        expect(page.locator("#status")).to_have_text("Waiting for the first audio…")
    expect(page.locator("#status")).to_have_text("Done.")
    expect_choice(page, "ramps", "bo")


@pytest.mark.parametrize("button", ["Speak", "Start 8 streams"])
def test_escape_cancels_what_has_yet_to_be_sent(page, host, button):
    with_voices(page, host, "ann")
    with delayed(page, "**/voices/*"):
        page.locator("#voice").select_option("ann")
        press(page, button)
        page.keyboard.press("Escape")
        expect(page.get_by_text("Stopped.")).to_be_visible()
    assert not host.model.requests


def test_a_late_correction_leaves_the_next_one_alone(page, host):
    with_voices(page, host, "ann")
    transcript = page.get_by_label("What the clip says")
    press(page, "Edit")
    with delayed(page, "**/voices/*"):
        transcript.fill("First.")
        press(page, "Save transcript")
        expect(page.get_by_role("dialog")).to_contain_text("Saving…")
        press(page, "Close")
        press(page, "Edit")
        transcript.fill("Second.")
    expect(page.locator(".said")).to_have_text("First.")
    expect(transcript).to_have_value("Second.")
    press(page, "Save transcript")
    expect(page.locator(".said")).to_have_text("Second.")


def test_a_late_listing_neither_brings_a_voice_back_nor_takes_the_focus(page, host):
    with_voices(page, host, "ann", "bo")
    listings = []
    page.route("**/voices", lambda route: listings.append((route, route.fetch())), times=1)
    press(page.get_by_role("listitem", name="ann"), "Delete")
    wait_until(lambda: page.evaluate("1") and listings, 30)
    press(page.get_by_role("listitem", name="bo"), "Delete")
    wait_until(lambda: page.evaluate("1") and not stored(host), 30)
    page.locator("#text").focus()
    [(route, response)] = listings
    route.fulfill(response=response)
    expect(page.locator("#voices-status")).to_have_text("Deleted “bo”.")
    expect(page.locator("#voice option")).to_have_text(["default"])
    expect(page.locator("#text")).to_be_focused()


def test_a_new_voice_is_being_saved_until_the_page_can_use_it(page):
    with delayed(page, "**/models") as asked:
        save_voice(page, "ann")
        asked()
        expect(page.get_by_role("dialog")).to_contain_text("Saving…")
    expect_choice(page, "ramps", "ann")


def test_a_double_click_counts_once(page):
    page.locator("#start-streams").dblclick(delay=50)
    expect(page.locator("#ensemble-status")).to_contain_text("8 of 8 finished")
    press(page, "Add a voice")
    page.locator("#record").dblclick(delay=200)
    expect(page.locator("#record")).to_have_text("Stop recording")


def test_a_late_refusal_does_not_ask_again_for_a_key_that_was_accepted(page):
    with site(api_key="right") as locked:
        page.goto(locked.home)
        expect(page.get_by_label("API key")).to_be_focused()
        expect(page.get_by_role("button", name="Add a voice")).to_be_disabled()
        with delayed(page, "**/speech") as asked:
            press(page, "Speak")
            asked()
            page.get_by_label("API key").fill("right")
            press(page, "Use key")
            expect(page.get_by_role("button", name="Add a voice")).to_be_enabled()
        expect(page.get_by_label("API key")).to_be_hidden()
        expect(page.get_by_label("API key")).to_have_value("")
