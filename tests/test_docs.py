"""The API reference, and the links between the pages."""

import re
import runpy

import pytest
from conftest import ROOT, require_resource

import zoo

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("checkpoints/*.md")]


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs/generate_api.py"))


@pytest.fixture(scope="module")
def api_objects(generator):
    return generator["load_objects"]()


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_api_reference_is_up_to_date(generator, api_objects):
    expected = generator["render_reference"](api_objects)
    assert (ROOT / "docs/api.md").read_text() == expected, "run `make docs`"


def test_api_reference_covers_every_export(api_objects):
    assert set(zoo.__all__) <= api_objects.keys()


def test_every_public_member_has_a_docstring(generator, api_objects):
    items = list(api_objects.values())
    for item in api_objects.values():
        if item.is_class:
            items += generator["list_public_members"](item)
    assert [item.path for item in items if not item.docstring] == []


def test_public_functions_document_every_argument(generator, api_objects):
    functions = [item for item in api_objects.values() if item.is_function]
    assert len(functions) >= 10
    for function in functions:
        sections = generator["parse_docstring"](function)
        (arguments,) = (section for section in sections if section.kind.value == "parameters")
        documented = [entry.name for entry in arguments.value]
        assert documented == [parameter.name for parameter in function.parameters], function.path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.parametrize(
    ("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_missing_resource_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        require_resource(False, "a model")
    assert raised.type is outcome
