"""Adding voices, listing them, and pairing them with models."""

import os

import pytest
from playwright.sync_api import expect
from support.browsing import HEARD, Ramps, site
from support.clip_files import tone, wav
from support.collecting import collection_engine, write
from support.playground import (
    expect_choice,
    press,
    save_voice,
    store_voice,
)
from support.serving import serving

pytestmark = pytest.mark.full


def test_a_wrong_transcript_is_shown_beside_what_was_heard(page, host):
    save_voice(page, "ann", transcript="Something else.")
    dialog = page.get_by_role("dialog", name="Transcript of “ann”")
    expect(dialog).to_contain_text(HEARD)
    expect(dialog).not_to_contain_text("ref_text")
    expect(page.get_by_label("What the clip says")).to_have_value("Something else.")
    press(page, "Use what was heard")
    press(page, "Save transcript")
    expect(page.locator(".said")).to_have_text(HEARD)
    press(page, "Start 8 streams")
    expect(page.locator("#ensemble-status")).to_contain_text("8 of 8 finished")
    assert [request.voice.text for request in host.model.requests] == [HEARD] * 8


def test_a_refused_clip_is_not_transcribed_and_can_be_trimmed_on_disk(page, host, tmp_path):
    problem, path = page.locator("#voice-problem"), tmp_path / "clip.wav"
    press(page, "Add a voice")
    expect(page.get_by_role("dialog")).to_contain_text("Use 0.5 to 30 seconds")
    page.get_by_label("Name", exact=True).fill("ann")
    press(page, "Save voice")
    expect(problem).to_contain_text("Choose a file or record")
    save_voice(page, "ann", b"not audio")
    expect(problem).to_contain_text("not audio in a supported format")
    for seconds in (0.3, 70, 40):
        path.write_bytes(wav(tone(seconds, 8000), 8000))
        page.get_by_label("Clip", exact=True).set_input_files([])
        save_voice(page, "ann", path)
        expect(problem).to_contain_text("Use one of 0.5 to 30 seconds.")
    assert not host.ear.clips

    path.write_bytes(wav(tone(3)))
    os.utime(path, (1e9, 1e9))  # a browser compares these times only to the second
    press(page, "Save voice")
    expect(problem).to_contain_text("The file has changed")
    save_voice(page, "ann", path)
    expect_choice(page, "ramps", "ann")


def test_only_pairs_that_work_are_kept_and_they_outlast_the_page(page, host):
    store_voice(host, "..", 20)
    page.reload()
    expect(page.locator("#language option:enabled")).to_have_text(["Automatic", "English"])
    page.locator("#voice").select_option("..")
    expect_choice(page, "other", "..")
    page.locator("#language").select_option("Japanese")
    page.reload()
    expect_choice(page, "other", "..")
    page.get_by_role("link", name="API reference").click()
    page.go_back()
    expect_choice(page, "other", "..")
    expect(page.locator("#language")).to_have_value("ja")
    for model in ("ramps", "reader"):
        page.locator("#model").select_option(model)
        expect_choice(page, model, "default")
        expect(page.locator("#choice-note")).to_contain_text(f"{model} cannot speak as “..”")
        expect(page.locator("#language")).to_have_value("auto")
        press(page, "Use")
        expect_choice(page, "other", "..")


def test_a_long_list_of_voices_comes_in_parts_and_can_be_searched(page, host):
    for number in range(8):
        store_voice(host, f"Voice {number}", 1)
    page.reload()
    expect(page.locator(".said")).to_have_text([HEARD] * 6)
    press(page, "Show more")
    expect(page.locator(".said")).to_have_text([HEARD] * 8)
    page.get_by_label("Find a voice").fill("voice 7")
    expect(page.locator(".name")).to_have_text(["Voice 7"])


def test_a_server_on_which_no_model_clones_says_so(page):
    with site(clones=False) as plain:
        store_voice(plain, "ann")
        page.goto(plain.home)
        expect(page.get_by_role("listitem", name="ann")).to_contain_text("no model here can use")
        expect(page.locator("#voice option")).to_have_text(["default"])
        press(page, "Add a voice")
        expect(page.get_by_role("dialog")).to_contain_text("No model here clones")
        expect(page.get_by_role("button", name="Save voice")).to_be_hidden()
        expect(page.get_by_role("button", name="Cancel")).to_be_focused()


def test_a_characters_voice_brings_its_model_until_another_voice_is_chosen(page, tmp_path):
    for name in ("Ann", "派蒙"):
        write(tmp_path, f"{name}/{name}.pth", f"{name}/【glad】Hello.wav")
    engine = collection_engine(tmp_path, base=Ramps(clones=True))
    with serving(engine) as server:
        server.home = f"{server.url}/"
        store_voice(server, "Bo")
        page.goto(server.home)
        row = page.get_by_role("listitem", name="派蒙/glad")
        expect(row).to_contain_text("A character · 3.5 s · for 派蒙")
        expect(row.get_by_role("button")).to_have_count(2)  # neither Edit nor Delete
        press(row, "Use")
        expect_choice(page, "派蒙", "派蒙/glad")
        press(page, "Speak")
        expect(page.locator("#status")).to_have_text("Done.")
        assert engine.spoken[-1] == ("派蒙", "Hello")

        page.locator("#voice").select_option("Bo")
        expect_choice(page, "base", "Bo")
        page.locator("#voice").select_option("Ann")
        expect_choice(page, "Ann", "Ann")
        page.locator("#model").select_option("派蒙")  # A model that the user chose stays.
        page.locator("#voice").select_option("Bo")
        press(page, "Start 8 streams")
        expect(page.locator("#ensemble-status")).to_contain_text("8 of 8 finished")
        assert engine.spoken[-1] == ("派蒙", "")


def test_the_keyboard_keeps_its_place_in_the_list(page, host):
    for number in range(7):
        store_voice(host, f"Voice {number}", 1)
    page.reload()
    row = page.get_by_role("listitem", name="Voice 6")
    press(page, "Show more")
    expect(row).to_be_focused()
    press(row, "Edit")
    page.get_by_label("What the clip says").fill("Corrected.")
    press(page, "Save transcript")
    expect(row.locator(".said")).to_have_text("Corrected.")
    expect(row.get_by_role("button", name="Edit")).to_be_focused()
    press(row, "Delete")
    expect(page.get_by_role("heading", name="Voices")).to_be_focused()
