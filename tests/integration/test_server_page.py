"""The server's page in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.serving import Held, fake, running, wait_until

from nat_lightning.server.direction import Direction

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
    faults = []
    with browser.new_page(viewport={"width": 320, "height": 568}) as page:
        page.on("pageerror", lambda fault: faults.append(fault))
        yield page
    assert not faults


def visit(page, client):
    page.goto(client.url)
    expect(page.get_by_label("Passes")).to_be_visible()
    return page.get_by_label("Text"), page.locator("output"), page.get_by_role("alert")


def test_the_page_by_keyboard_on_a_narrow_screen(page):
    run, export = fake(layers=3), fake("fr", "en", lambda line: f"<img src=x> {line}")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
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
        press("Tab")
        press("Tab")  # the text, the translation
        for key in ("ArrowUp", "ArrowUp", "ArrowDown"):  # the passes, the lengths, the exit layer
            press("Tab")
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

        for _ in range(6):  # the translation, three settings, the heading, the table
            press("Tab")
        press("ArrowRight")
        page.wait_for_function("() => document.getElementById('stages').scrollLeft > 0")

        # The end of the first sentence, in UTF-16, would be in the second if taken for code points.
        page.get_by_label("Text").evaluate(
            "text => { text.focus(); text.setSelectionRange(15, 15) }"
        )
        expect(page.locator("#sentence")).to_have_text("Ein 🐕🐕 bellt.")
        page.get_by_label("Passes").fill("2")
        headers = page.get_by_role("table").first.get_by_role("rowheader")
        expect(headers).to_have_text(["pass 1, layer 1", "pass 2, layer 1"])
        expect(page.locator("td.unsure.given small")).to_have_text(
            ["0.50"] * 3
        )  # none for the emoji


@pytest.mark.parametrize("route", ["translate", "trace"])
def test_a_request_that_is_out_of_date_is_given_up_for_the_new_one(page, route):
    with running(fake(layers=2)) as client:
        text, output, _ = visit(page, client)
        page.route(f"**/{route}", lambda request: None, times=1)
        with page.expect_request(f"**/{route}"):
            text.fill("alt")
        with page.expect_event("requestfailed"):
            text.fill("neu")
        expect(page.locator("td bdi")).to_have_text("NEU")
        expect(output).to_have_text("NEU")


def stop_clock(page):
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))


def test_typing_during_a_slow_translation_costs_one_more(page):
    model = fake(write=(held := Held()))
    page.clock.install()
    with running(model) as client:
        text, output, _ = visit(page, client)
        text.fill("Warte")
        assert held.entered.acquire(timeout=30)
        stop_clock(page)
        sent = []
        page.on("request", lambda request: sent.append(request.url))
        for letter in " auf den Hund":
            page.keyboard.insert_text(letter)
            page.clock.run_for(300)
        assert not sent
        held.released.set()
        page.clock.resume()
        expect(output).to_have_text("WARTE AUF DEN HUND")
    assert [lines for lines, _ in model.engine.calls] == [["Warte"], ["Warte auf den Hund"]]


def test_a_silent_server_gives_a_sign_of_waiting_then_a_timeout_and_a_retry(page):
    model = fake(write=(held := Held()))
    page.clock.install()
    with running(model) as client:
        text, output, alert = visit(page, client)
        text.fill("Hund")
        expect(output).to_have_text("HUND")
        text.fill("Warte")
        assert held.entered.acquire(timeout=30)
        expect(page.locator("#status")).to_have_text("Translating…")
        expect(page.locator("#status")).to_be_in_viewport()
        expect(output).to_have_css("opacity", "0.4")
        page.clock.fast_forward(30_000)
        expect(alert).to_have_text("The server did not answer within 30 seconds.")
        expect(output).to_be_empty()

        page.get_by_role("button", name="Try again").click()
        wait_until(lambda: client.batcher._waiting)
        page.clock.fast_forward(40_000)  # the second try is given longer
        held.released.set()
        expect(output).to_have_text("WARTE")
        expect(output).to_have_css("opacity", "1")
        expect(alert).to_be_hidden()


def test_a_proxys_answer_is_an_error_that_is_in_view(page):
    with running(fake()) as client:
        text, output, alert = visit(page, client)
        for reply, words in [
            ({"status": 503, "json": {"message": "no upstream"}}, "status 503"),
            ({"status": 502, "body": "<h1>Bad Gateway</h1>"}, "status 502"),
            ({"status": 429, "json": {"error": "<b>Slow down</b>"}}, "<b>Slow down</b>"),
            ({"status": 200, "body": "<h1>Sign in</h1>"}, "other than the translation server"),
            ({"status": 200, "body": "null"}, "other than the translation server"),
        ]:
            text.fill("")
            expect(alert).to_be_hidden()
            page.route("**/translate", lambda route, _, r=reply: route.fulfill(**r), times=1)
            text.fill("Hund")
            expect(alert).to_contain_text(words)
            expect(output).to_be_empty()
            expect(page.locator("#time")).to_be_empty()
            for place in (0, 10_000):
                page.evaluate("y => scrollTo(0, y)", place)
                expect(alert).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Try again").click()
        expect(output).to_have_text("HUND")

        page.evaluate("scrollTo(0, 60)")
        page.route("**/translate", lambda route: route.fulfill(status=503))
        text.fill("Katze")
        expect(alert).to_be_visible()
        header = page.locator("header").bounding_box()
        assert header["y"] + header["height"] <= text.bounding_box()["y"]


def test_a_wrong_field_is_marked_in_the_pages_words_and_nothing_is_sent(page):
    model = fake(layers=3)
    with running(model, max_characters=20) as client:
        text, output, alert = visit(page, client)
        text.fill("Hund")
        passes = "Passes", "Passes must be a whole number from 1 to 16."
        for (label, message), typed in [
            *((passes, typed) for typed in ("0", "99", "4-", "1.5", "")),
            (("Exit layer", "Exit layer must be a whole number from 1 to 3."), "4"),
            (("Text", "21 characters, and this server takes up to 20"), "🐕" * 21),
        ]:
            expect(page.locator("td bdi")).to_have_text("HUND")
            field, calls = page.get_by_label(label), len(model.engine.calls)
            right = field.input_value()
            field.press("Control+a")
            field.press("Delete")
            field.press_sequentially(typed)
            expect(alert).to_contain_text(message)
            expect(alert).to_be_in_viewport()
            expect(field).to_have_attribute("aria-invalid", "true")
            expect(page.locator("#status")).to_have_text(f"Check {label}")
            expect(output).to_be_empty()
            expect(page.get_by_role("table")).to_be_hidden()
            assert len(model.engine.calls) == calls
            field.fill(right)
            expect(alert).to_be_hidden()


def test_the_result_matches_the_fields_after_the_server_restarts(page):
    model = fake()
    with running(model) as client:
        text, output, alert = visit(page, client)
    with running(Direction(model.engine, {"iterations": 4}), key="k", port=client.port):
        text.fill("Hund")
        expect(alert).to_have_text("This server needs an API key.")
        page.get_by_label("API key").fill("x")
        expect(alert).to_have_text("The server does not accept this key.")
        page.get_by_label("API key").fill("k")
        expect(output).to_have_text("HUND")
        expect(page.get_by_label("Passes")).to_have_value("1")
        assert model.engine.calls[-1][1].iterations == 1
    with running(fake("fr", layers=2), port=client.port):
        text.fill("chien")
        expect(output).to_have_text("CHIEN")
        expect(page.get_by_label("Direction")).to_contain_text("French")
        expect(page.get_by_label("Exit layer")).to_have_value("2")
        expect(page.get_by_label("API key")).to_be_hidden()


def test_the_text_and_the_settings_outlive_a_reload(page):
    german, french = fake(), fake("fr")
    french.example = "Un chien court."
    with running(german, french, key="k") as client:
        text, output, _ = visit(page, client)
        page.get_by_label("API key").fill("k")
        page.get_by_label("Lengths").fill("2")
        page.get_by_label("Direction").select_option(index=1)
        page.get_by_label("Passes").fill("3")
        text.fill("Le chat dort.")
        page.reload()
        expect(output).to_have_text("LE CHAT DORT.")
        decoding = french.engine.calls[-1][1]
        assert (decoding.iterations, decoding.length_beam) == (3, 1)
        page.get_by_label("Direction").select_option(index=0)
        expect(page.get_by_label("Passes")).to_have_value("1")
        expect(page.get_by_label("Lengths")).to_have_value("2")
        expect(text).to_have_value("Le chat dort.")


@pytest.mark.parametrize("width", [320, 390, 1920])
def test_a_newcomer_finds_an_example_the_settings_explained_and_the_whole_trace(page, width):
    model = fake(write=lambda line: " ".join(f"▁{word}" for word in line.split() * 5), layers=2)
    model.example = "Ein kleines Mädchen klettert in ein Spielhaus aus Holz."
    page.set_viewport_size({"width": width, "height": 800})
    with running(model) as client:
        text, output, _ = visit(page, client)
        expect(text).to_have_value(model.example)
        expect(output).to_contain_text("Spielhaus")
        for label, words in {"Passes": "decoder", "Lengths": "length", "Exit": "layer"}.items():
            expect(page.get_by_label(label)).to_have_accessible_description(re.compile(words))
        expect(page.locator("td bdi")).to_have_text(output.inner_text().split())
        expect(page.get_by_text("▁ starts a word")).to_be_visible()
        legend, stages = page.locator("#legend"), page.locator("#stages")
        assert legend.bounding_box()["y"] < stages.bounding_box()["y"]
        assert stages.evaluate("box => box.scrollWidth <= box.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        page.keyboard.type("Ja")
        expect(text).to_have_value("Ja")
        text.fill("")
        page.get_by_role("button", name="Try an example").click()
        expect(text).to_have_value(model.example)


def test_the_trace_is_of_what_the_model_was_given(page):
    with running(fake(layers=2)) as client:
        text, output, _ = visit(page, client)
        text.fill("🐕 Der <b>Hund</b> bellt.")
        expect(page.locator("#input")).to_contain_text("Hund")
        assert "🐕" not in page.locator("#input").inner_text()
        expect(page.locator("td bdi")).to_have_text(
            page.locator("#input").inner_text().upper().split()
        )
        expect(page.locator("#result")).to_have_text(output.inner_text())
        text.fill("Hund")
        expect(page.locator("#result")).to_have_text("HUND")
        expect(page.locator("#input")).to_be_hidden()
