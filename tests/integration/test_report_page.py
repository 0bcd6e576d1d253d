"""The report's page, used in Chromium."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import nat, write
from playwright.sync_api import expect, sync_playwright
from support.reports import make_run, noisy

MARKUP = "</script><img src=x onerror=document.title='run'> $\\x$"
MODELS = ["nat", "glat", "dslp", "glat_dslp", "cmlm", "disco", "layerglat", "ctc", "glat_ctc"]
MODELS += ["cmlmc", "dat", "layerglat_dat"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A dozen systems with three seeds each. The last is clearly the best."""
    folder = tmp_path_factory.mktemp("dozen")
    for place, model in enumerate(MODELS):
        for seed in range(3):
            wrong = 0.05 if model == MODELS[-1] else 0.4 - 0.015 * place + 0.005 * seed
            rows = [(noisy(wrong, 3 * place + seed), {"seconds": 0.1 + 0.02 * place})]
            if model in ("cmlm", "disco", "layerglat"):
                passes = {"iterations": 4, "mean_passes": 4, "seconds": 0.1 * place}
                rows.append((noisy(wrong - 0.1, seed), passes))
            bleu = [(10 + place + seed / 2) * share for share in (1, 2, 2.4)]
            curves = {"step": [1, 2, 3], "val/bleu": bleu}
            make_run(folder / f"runs/{model}_{seed}", model, *rows, curves=curves, seed=seed)
    stages = list(enumerate(["a dog dog runs", "a a dog runs", MARKUP], 1))
    samples = [
        {"sentence": n, "source": source, "reference": "r", "pass": 1, "layer": k, "output": text}
        for n, source in enumerate((MARKUP, "Ein Hund rennt."))
        for k, text in stages
    ]
    for run in ("nat_0", "dat_0"):
        document = {"format": "nat-lightning/samples", "version": 1, "samples": samples}
        write(folder / f"runs/{run}/samples.json", [json.dumps(document)])
    nat("report", folder / "runs", "--out", folder / "out", "--name", "ctc", MARKUP).ok()
    return folder / "out/index.html"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def page(report, browser):
    with browser.new_page(viewport={"width": 360, "height": 740}) as page:
        faults, requested = [], []
        page.on("pageerror", lambda fault: faults.append(fault))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(report.as_uri())
        assert [url for url in requested if not url.startswith("data:")] == [report.as_uri()]
        yield page
        assert not faults
        assert page.title() == "nat-lightning report"


def test_it_opens_with_the_answer_and_fits_a_phone(page):
    answer = page.locator(".answer")
    expect(answer).to_contain_text("layerglat_dat is the best system")
    expect(answer).to_be_in_viewport(ratio=1)
    expect(page.locator(".answer + p")).to_contain_text("It leads dat by")
    for width in (320, 360, 800, 1400):
        page.set_viewport_size({"width": width, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.set_viewport_size({"width": 320, "height": 740})
    ends = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.locator(".cards td").evaluate_all(ends)) <= 320
    scales = page.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert min(scales) > 0.37
    colours = page.locator(".swatch").evaluate_all("all => all.map(s => s.style.background)")
    assert len(set(colours)) == len(MODELS)


def test_every_file_has_a_link_and_every_link_a_file(page, report):
    links = page.locator("a:not(nav a)").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert {*map(Path, links)} == {p.relative_to(report.parent) for p in report.parent.glob("*/*")}
    for figure in page.locator("figure").all():
        expect(figure.get_by_role("link", name=".csv")).to_be_visible()


def test_the_stepper_marks_what_a_layer_rewrote(page):
    expect(page.locator("#source")).to_have_text(MARKUP)
    page.get_by_role("button", name="Next").click()
    current = page.locator("#stages .current td")
    expect(current.first).to_have_text("pass 1, layer 2")
    assert current.last.inner_html() == "a <mark>a</mark> dog runs "
    page.get_by_role("button", name="Next").click()
    expect(current.last).to_have_text(MARKUP)
    page.get_by_role("button", name="Previous").click()
    expect(current.first).to_have_text("pass 1, layer 2")


def test_two_outputs_are_set_side_by_side(page):
    expect(page.locator("#pair-rows th")).to_have_text(["nat T=1 m=1", "layerglat_dat T=1 m=1"])
    page.select_option("#pair-left", f"{MARKUP} T=1 m=1")
    expect(page.locator("#pair-rows th").first).to_have_text(f"{MARKUP} T=1 m=1")
    expect(page.locator("#pair-rows mark").first).to_have_text("x")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#pair-rows .given")).to_have_count(60)


@pytest.mark.parametrize("follows_a_heading", [False, True])
def test_menus_and_panels_agree_after_back(page, follows_a_heading):
    page.select_option("#pair-left", "cmlm T=4 m=1")
    page.select_option("#run", "runs/nat_0")
    page.select_option("#sentence", "Ein Hund rennt.")
    if follows_a_heading:
        page.get_by_role("link", name="Scores", exact=True).click()
    page.get_by_role("link", name="figures/gains").click()
    page.wait_for_url("**/*.png")
    page.go_back()
    expect(page.locator("#pair-left")).to_have_value("cmlm T=4 m=1")
    expect(page.locator("#pair-rows th").first).to_have_text("cmlm T=4 m=1")
    expect(page.locator("#sentence")).to_have_value("Ein Hund rennt.")
    expect(page.locator("#source")).to_have_text("Ein Hund rennt.")
