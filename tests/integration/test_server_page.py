"""The server's page in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.serving import fake, running

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 320, "height": 700}) as page:
        yield page


def test_the_page_by_keyboard_on_a_narrow_screen(page):
    run, export = fake(layers=3), fake("fr", "en", lambda line: f"<img src=x> {line}")
    requested, faults = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda fault: faults.append(fault))
    output, alert, press = page.locator("output"), page.get_by_role("alert"), page.keyboard.press

    with running(run, export, key="secret") as client:
        page.goto(client.url)
        expect(page.get_by_label("Exit layer")).to_have_value("3")
        expect(page.get_by_label("Beam")).to_be_hidden()
        expect(page.get_by_label("Text")).to_be_focused()
        page.keyboard.type("Ein Hund.")
        expect(alert).to_contain_text("needs an API key")

        press("Shift+Tab")
        page.keyboard.insert_text("secret")
        for key in ("ArrowDown", "ArrowUp", "ArrowUp"):  # the exit layer, the lengths, the passes
            press("Shift+Tab")
            press(key)
        page.get_by_label("Text").fill("Eine Katze.")
        expect(output).to_have_text("EINE KATZE.")
        expect(alert).to_be_hidden()
        expect(page.locator("#time")).to_have_text(re.compile(r"Translated in \d+\.\d ms"))
        decoding = run.engine.calls[-1][1]
        assert (decoding.iterations, decoding.length_beam, decoding.layers) == (2, 2, 2)

        page.get_by_label("Direction").press("ArrowDown")
        expect(page.get_by_label("Exit layer")).to_be_hidden()
        page.get_by_label("Text").fill(word := "chien" * 40)
        expect(output).to_have_text(f"<img src=x> {word}")
        assert page.locator("img").count() == 0
        expect(page.locator("#note")).to_contain_text("is an export")
        expect(page.get_by_role("table")).to_be_hidden()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 320

    page.get_by_label("Text").fill("chat")
    expect(alert).to_contain_text("did not answer")
    expect(output).to_be_empty()
    assert not faults
    assert all(url.startswith(client.url) for url in requested)


def test_the_trace_follows_the_text_the_cursor_and_the_passes(page):
    model = fake(write=lambda line: f"<img/src=x> {line}", layers=2)
    tokens, press = page.locator("td bdi"), page.keyboard.press
    with running(model) as client:
        page.goto(client.url)
        expect(page.locator("#note")).to_contain_text("Type a sentence")
        page.get_by_label("Text").fill(f"Ein 🐕🐕 bellt. Er {'wedelt' * 12}.")
        expect(tokens).to_have_text(["<img/src=x>", "Er", f"{'wedelt' * 12}."])
        assert page.locator("img").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 320

        for _ in range(3):  # the translation, the heading, the table
            press("Tab")
        press("ArrowRight")
        page.wait_for_function("() => document.getElementById('stages').scrollLeft > 0")

        # The end of the first sentence, in UTF-16, would be in the second if taken for code points.
        page.get_by_label("Text").evaluate(
            "text => { text.focus(); text.setSelectionRange(15, 15) }"
        )
        expect(page.locator("#sentence")).to_have_text("Ein 🐕🐕 bellt.")
        page.get_by_label("Passes").fill("2")
        expect(page.get_by_role("rowheader")).to_have_text(["pass 1, layer 1", "pass 2, layer 1"])
        expect(page.locator("td.unsure.given small")).to_have_text(["0.50"] * 4)

        page.get_by_label("Passes").fill("99")
        expect(page.get_by_role("alert")).to_contain_text("limit of 16")
        expect(page.get_by_role("table")).to_be_hidden()


@pytest.mark.parametrize("route", ["translate", "trace"])
def test_a_late_reply_does_not_replace_a_newer_one(page, route):
    held = []
    with running(fake(layers=2)) as client:
        page.goto(client.url)
        page.route(f"**/{route}", lambda request: held.append(request), times=1)
        with page.expect_request(f"**/{route}"):
            page.get_by_label("Text").fill("alt")
        page.get_by_label("Text").fill("neu")
        expect(page.locator("td bdi")).to_have_text("NEU")
        with page.expect_request_finished():
            held[0].continue_()
        page.wait_for_timeout(50)  # for the page to read the reply
        assert page.locator("output").inner_text() == page.locator("td bdi").inner_text() == "NEU"
