"""Star ratings and keywords in XMP sidecars."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import make_image, require_resource
from lxml import etree
from sample_files import write_dng

import zoo
from zoo.inference.base_scorer import ScoreRange
from zoo.library.sidecars import compute_star_rating
from zoo.library.xmp import XmpPacket

USER_XMP_TEMPLATE = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <!-- a comment -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xap="http://ns.adobe.com/xap/1.0/"
    xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" crs:Exposure2012="+0.35" xap:Rating="{rating}">
   <dc:subject><rdf:Bag><rdf:li>Zoë &amp; me</rdf:li></rdf:Bag></dc:subject>
   <crs:Look><rdf:Description crs:Name="Vivid" xap:Rating="4"/></crs:Look>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""
SIDECAR = Path("a.jpg.xmp")


@pytest.fixture
def write_sidecars(detail_scorer):
    """Create a.jpg, and return a function that writes the working directory's sidecars."""
    make_image(100, 90).save("a.jpg")
    return lambda: zoo.scan(".", detail_scorer, details=True).write_xmp()


def make_user_xmp(rating):
    return USER_XMP_TEMPLATE.format(rating=rating).encode()


def read_packet(path=SIDECAR):
    return XmpPacket(Path(path).read_bytes())


def collect_xml_nodes(content):
    """Return every node and attribute of an XML document, as a set."""
    nodes = etree.fromstring(content).getroottree().xpath("//node()[not(self::text())]")
    return {
        (str(node.tag), node.text, *attribute)
        for node in nodes
        for attribute in [*node.items(), ()]
    }


@pytest.mark.parametrize(
    ("score_range", "scores", "expected"),
    [
        (ScoreRange(0, 100), [0, 34.9, 35, 50, 79, 80, 120], [1, 1, 2, 3, 4, 5, 5]),
        (ScoreRange(5, 1), [1, 2.8, 5], [5, 3, 1]),
    ],
)
def test_star_thresholds_are_relative_to_the_score_range(score_range, scores, expected):
    assert [compute_star_rating(score, score_range) for score in scores] == expected


def test_exiftool_reads_rating_and_keywords(write_sidecars, detail_scorer):
    require_resource(shutil.which("exiftool"), "the program exiftool")
    write_sidecars()
    command = ["exiftool", "-j", "-validate", "-XMP-xmp:Rating", "-XMP-dc:Subject", SIDECAR]
    (metadata,) = json.loads(subprocess.check_output(command))
    row = detail_scorer.details("a.jpg")
    keywords = metadata["Subject"] if len(row["flags"]) > 1 else [metadata["Subject"]]
    assert keywords == row["flags"]
    assert metadata["Rating"] == compute_star_rating(row["score"], detail_scorer.score_range)
    assert metadata["Validate"] == "OK"


@pytest.mark.parametrize("rating", ["5", "-1"])
def test_existing_sidecar_content_is_preserved(write_sidecars, rating):
    original = make_user_xmp(rating)
    SIDECAR.write_bytes(original)
    image_change_time = os.stat("a.jpg").st_ctime_ns
    assert write_sidecars().user_rating_count == 1
    updated = SIDECAR.read_bytes()
    assert collect_xml_nodes(original) < collect_xml_nodes(updated)
    assert read_packet().get_value("xmp:Rating") == rating
    assert "tiny" in read_packet().get_items("dc:subject")

    reformatted = updated.replace(b" xmlns", b"\n  xmlns")
    SIDECAR.write_bytes(reformatted)
    write_sidecars()
    assert SIDECAR.read_bytes() == reformatted
    assert os.stat("a.jpg").st_ctime_ns == image_change_time


def test_rerun_updates_only_previously_written_values(write_sidecars, detail_scorer):
    SIDECAR.write_bytes(make_user_xmp(0))
    assert write_sidecars().user_rating_count == 0
    make_image(300, 200).point(lambda level: level // 8).save("a.jpg")
    write_sidecars()
    row = detail_scorer.details("a.jpg")
    assert "tiny" not in row["flags"]
    packet = read_packet()
    assert sorted(packet.get_items("dc:subject")) == sorted(["Zoë & me", *row["flags"]])
    star_rating = compute_star_rating(row["score"], detail_scorer.score_range)
    assert packet.get_value("xmp:Rating") == str(star_rating)

    packet.set_value("xmp:Rating", "0")
    packet.update_items("dc:subject", [], row["flags"])
    SIDECAR.write_bytes(packet.to_bytes())
    write_sidecars()
    assert read_packet().get_value("xmp:Rating") == "0"
    assert read_packet().get_items("dc:subject") == ["Zoë & me"]


def test_new_sidecar_copies_embedded_rating_and_keywords(write_sidecars):
    make_image(100, 90).save("a.jpg", xmp=make_user_xmp(5))
    assert write_sidecars().user_rating_count == 1
    assert read_packet().get_value("xmp:Rating") == "5"
    assert "Zoë & me" in read_packet().get_items("dc:subject")


def test_sidecar_without_extension_belongs_to_the_raw_file(write_sidecars):
    write_dng("a.NEF", make_image(200, 160))
    assert write_sidecars().image_count == 2
    assert {path.name for path in Path().glob("*.xmp")} == {"a.NEF.xmp", "a.xmp", "a.jpg.xmp"}
    assert "tiny" in read_packet().get_items("dc:subject")
    assert "tiny" not in read_packet("a.xmp").get_items("dc:subject")


def test_malformed_sidecar_and_modified_image_are_reported(detail_checkpoint, invoke_cli):
    make_image(100, 90).save("a.jpg")
    make_image(100, 90, 1).save("b.jpg")
    SIDECAR.write_text("<x:xmpmeta")
    arguments = ["score", ".", f"--checkpoint={detail_checkpoint}", "--xmp", "--out=a.csv"]
    assert "a.jpg.xmp: malformed XML" in invoke_cli(*arguments, status=1).stderr
    assert SIDECAR.read_text() == "<x:xmpmeta"
    assert read_packet("b.jpg.xmp").get_value("xmp:Rating")
    make_image(100, 90, 2).save("b.jpg")
    assert "b.jpg: file was modified" in invoke_cli("score", "a.csv", "--xmp", status=1).stderr
