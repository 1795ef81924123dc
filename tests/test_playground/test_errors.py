"""Where errors are shown, and when they go."""

import pytest
from playwright.sync_api import expect
from support.browsing import site
from support.playground import PHONE, press, problems, save_voice, store_voice

pytestmark = pytest.mark.full


@pytest.mark.parametrize(("field", "choice"), [("#model", "other"), ("#language", "en")])
def test_another_choice_clears_a_refusal(page, host, field, choice):
    host.model.refused = "first"
    press(page, "Speak")
    expect(problems(page)).to_have_count(1)
    page.locator(field).select_option(choice)
    expect(problems(page)).to_have_count(0)


def test_a_stopped_server_is_reported_where_each_action_was_taken(page):
    with site() as server:
        store_voice(server, "ann")
        page.goto(server.home)
        expect(page.get_by_role("button", name="Use", exact=True)).to_be_enabled()
        server.model.refused = "first"
        press(page, "Speak")
        expect(problems(page)).to_contain_text("Cannot say")
    for *buttons, place in (
        ("Speak", "#problem"),
        ("Play clip", "#voices-problem"),
        ("Start 8 streams", "#ensemble-problem"),
        ("Delete", "#voices-problem"),
        ("Edit", "Save transcript", "#edit-problem"),
    ):
        for button in buttons:
            press(page, button)
        expect(page.locator(place)).to_have_text("The server cannot be reached.")
        expect(problems(page)).to_have_count(1)


def test_the_key_is_asked_for_where_the_listings_need_it_too(page):
    def refuse_without_key(route):  # as the server does under a name that may have been rebound
        if "authorization" in route.request.headers:
            route.fallback()
        else:
            route.fulfill(status=403)

    with site(api_key="right") as locked:
        page.route("**/v1/models", refuse_without_key)
        page.goto(locked.home)
        page.get_by_label("API key").fill("right")
        expect(problems(page)).to_have_count(0)
        press(page, "Use key")
        expect(page.locator("#model")).to_have_value("ramps")


def test_on_a_phone_an_error_leaves_the_dialogs_buttons_in_view(page):
    page.set_viewport_size(PHONE)
    save_voice(page, "ann", b"not audio")
    expect(problems(page)).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Cancel")).to_be_in_viewport(ratio=1)
