"""The playground in headless Chromium, against a real server behind a path prefix.

Each file starts its own browser and server, so the quick tests are all in one.
"""

import pytest
from playwright.sync_api import expect
from support.browsing import chromium, site
from support.playground import DESKTOP, VOICES

MODELS = ["ramps (clones)", "other (clones)", "reader (one voice)"]
# Notes what the page gives the loudspeaker, and on which sample each piece starts.
LISTEN = """
window.heard = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  heard.push([when * this.context.sampleRate, this.buffer.getChannelData(0).join()]);
  start.call(this, when);
};
"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        permissions = ["microphone", "clipboard-read", "clipboard-write"]
        tab = browser.new_context(permissions=permissions).new_page()
        tab.add_init_script(LISTEN)
        tab.faults = []
        tab.on("dialog", lambda dialog: dialog.accept() if tab.confirms else dialog.dismiss())
        tab.on("pageerror", lambda error: tab.faults.append(error))
        tab.on("console", lambda m: "Security Policy" in m.text and tab.faults.append(m.text))
        yield tab


@pytest.fixture(scope="module")
def host(tab):
    with site() as server:
        yield server


@pytest.fixture
def page(tab, host):
    tab.faults, tab.confirms = [], True
    tab.set_viewport_size(DESKTOP)
    tab.goto(host.home)
    expect(tab.locator("#model option")).to_have_text(MODELS)
    yield tab
    tab.unroute_all()
    tab.evaluate("sessionStorage.clear(); sessionStorage.__proto__.setItem = () => {}")
    host.model.reset()
    host.other.reset()
    host.ear.gate.set()
    host.ear.clips.clear()
    for voice in host.client.get(host.home + VOICES).json()["voices"][1:]:
        host.client.delete(f"{host.home}{VOICES}/{voice['id']}")
    assert not tab.faults
    assert not tab.locator("b, img[onerror]").count()
