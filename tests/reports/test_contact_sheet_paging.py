"""Contact sheets with many images: pages, and preview files. tests/library covers the filters."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from conftest import make_image, require_resource

from zoo.inference.base_scorer import ScoreRange
from zoo.reports import contact_sheet


def write_sheet(names, **values):
    rows = [{"path": name, "score": 50.0, "checkpoint": "model@0", **values} for name in names]
    images = [(os.path.abspath(row["path"]), row) for row in rows]
    contact_sheet.ContactSheet(Path("sheet.html")).write(images, ScoreRange(0, 100))


def test_next_button_shows_the_remaining_images():
    browser_path = shutil.which("chromium")
    require_resource(browser_path, "the program chromium")
    write_sheet([f"{index}.jpg" for index in range(123)])
    page = Path("sheet.html").absolute()
    with page.open("a") as file:
        file.write('<script>document.getElementById("next").click()</script>')
    switches = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    switches.append(f"--user-data-dir={page.parent / 'profile'}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox does not run as root.
        switches.append("--no-sandbox")
    command = [browser_path, *switches, page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, text=True, timeout=120).stdout
    assert re.findall("<br>(.*?)</figcaption>", dom) == ["120.jpg", "121.jpg", "122.jpg"]
    assert ">121 to 123 of 123</output>" in dom
    assert re.findall(r'<button[^>]* id="(\w+)" disabled', dom) == ["next"]


def test_rewriting_a_sheet_deletes_only_its_own_unused_previews(monkeypatch):
    monkeypatch.setattr(contact_sheet, "MAX_EMBEDDED_IMAGES", 0)
    for name in ("a.png", "b.png"):
        make_image().save(name)
    write_sheet(["a.png", "b.png"], spot=[0.5, 0.5])
    preview_directory = Path(".sheet.html.pictures")
    assert len(os.listdir(preview_directory)) == 4
    (preview_directory / "zoo-visit.jpg").write_text("user content")

    write_sheet(["a.png"], spot=[0.5, 0.5])
    used_names = re.findall(r'pictures/([^"]+)"', Path("sheet.html").read_text())
    assert len(used_names) == 2
    assert set(os.listdir(preview_directory)) == {*used_names, "zoo-visit.jpg"}
