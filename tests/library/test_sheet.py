"""The HTML contact sheet, in a headless browser."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import make_image, require_resource
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import zoo
from zoo.reports import contact_sheet

PATH_WITH_MARKUP = "photos/<img src=x onerror=document.title=1> #%20&.png"


@pytest.fixture
def browser():
    browser_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    require_resource(browser_path and driver_path, "the programs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for switch in (
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
    ):
        options.add_argument(switch)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox does not run as root.
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


@pytest.mark.usefixtures("image_files")
@pytest.mark.parametrize("max_embedded", [1000, 0])
def test_contact_sheet_sorts_and_filters(detail_scorer, browser, monkeypatch, max_embedded):
    def get_visible_paths():
        figures = browser.find_elements("tag name", "figure")
        return [figure.text.split("\n")[-1] for figure in figures]

    def select_option(name, value):
        menu = browser.find_element("name", name)
        values = [option.get_attribute("value") for option in Select(menu).options]
        menu.send_keys(Keys.HOME + Keys.DOWN * values.index(value))
        return get_visible_paths()

    def select_paths(**options):
        return [row["path"] for row in results.select(**options) if "score" in row]

    monkeypatch.setattr(contact_sheet, "MAX_EMBEDDED_IMAGES", max_embedded)
    make_image(60, 50, 9).save(PATH_WITH_MARKUP)
    shutil.copy("photos/0.jpg", "photos/0b.jpg")
    Path("photos/bad.jpg").write_text("not an image")
    results = zoo.scan("photos", detail_scorer, bursts=True)
    results.write_html("a #1.html")
    browser.get(Path("a #1.html").absolute().as_uri())
    assert browser.title == "Scores from model"
    assert get_visible_paths() == [*select_paths(), "photos/bad.jpg"]
    width_script = "return arguments[0].decode().then(() => arguments[0].naturalWidth)"
    images = browser.find_elements("tag name", "img")[:2]
    assert [browser.execute_script(width_script, image) for image in images] == [150, 150]

    assert select_option("order", "best") == [*select_paths(sort="best"), "photos/bad.jpg"]
    assert select_option("order", "worst")[:-1] == select_paths(sort="worst")
    assert select_option("flag", "tiny") == [PATH_WITH_MARKUP]
    link = browser.find_element("css selector", "figure a").get_attribute("href")
    assert link == Path(PATH_WITH_MARKUP).absolute().as_uri()
    select_option("flag", "")
    assert select_option("frames", "best") == select_paths(sort="worst", best_only=True)
    select_option("frames", "")
    min_score = list(results.select(top=3))[-1]["score"] - 1e-4
    browser.find_element("name", "above").send_keys(f"{min_score:.5f}")
    assert get_visible_paths() == select_paths(sort="worst", above=min_score)

    browser.get(browser.current_url)
    browser.find_element("class name", "burst").click()
    assert get_visible_paths() == [row["path"] for row in results if row.get("burst") == 1]
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def test_crop_is_centered_on_the_spot_at_native_resolution(detail_scorer, monkeypatch):
    monkeypatch.setattr(contact_sheet, "MAX_EMBEDDED_IMAGES", 0)
    make_image(900, 700).save("a.png")
    results = zoo.scan(".", detail_scorer)
    results.write_html("a.html")
    (row,) = results
    (crop_file,) = Path(".a.html.pictures").glob("*-crop.jpg")
    corner = np.clip(np.round(np.multiply(row["spot"], (900, 700)) - 90), 0, (720, 520))
    expected = Image.open("a.png").crop((*corner, *corner + 180))
    assert np.abs(np.asarray(Image.open(crop_file), int) - expected).mean() < 3
    assert [row["path"] for row in zoo.scan(".", detail_scorer)] == ["a.png"]
