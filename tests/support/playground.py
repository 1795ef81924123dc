"""What a user does and sees in the playground."""

import re

from playwright.sync_api import expect

from support.browsing import HEARD
from support.clip_files import tone, wav

VOICES = "v1/audio/voices"
PHONE, DESKTOP = {"width": 320, "height": 640}, {"width": 1280, "height": 720}
TIME = re.compile(r"^(\d+ ms|\d+\.\d\d s)$")


def press(page, name):
    """With the keyboard, and by the name that a screen reader gives it."""
    button = page.get_by_role("button", name=name, exact=True)
    expect(button).to_be_enabled()
    button.press("Enter")


def save_voice(page, name, clip=None, transcript=HEARD):
    """`clip` is a file's bytes or its path."""
    if not page.locator("#voice-dialog").is_visible():
        press(page, "Add a voice")
    page.get_by_label("Name", exact=True).fill(name)
    page.locator("#transcript").fill(transcript)
    clip = clip or wav(tone(3))
    if isinstance(clip, bytes):
        clip = {"name": "<b>.wav", "mimeType": "audio/wav", "buffer": clip}
    page.get_by_label("Clip", exact=True).set_input_files(clip)
    press(page, "Save voice")


def store_voice(host, name, seconds=3):
    files = {"audio_sample": wav(tone(seconds, 8000), 8000)}
    host.client.post(host.home + VOICES, data={"name": name}, files=files).raise_for_status()


def stored(host):
    return [voice["name"] for voice in host.client.get(host.home + VOICES).json()["voices"][1:]]


def expect_choice(page, model, voice):
    expect(page.locator("#model")).to_have_value(model)
    expect(page.locator("#voice")).to_have_value(voice)


def problems(page):
    return page.get_by_role("alert").filter(has_text=re.compile("."))
