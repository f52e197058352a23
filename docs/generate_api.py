"""Generates docs/api.md from the docstrings. Run it with `make docs`."""

from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
HEADER = """# API reference

Generated from the docstrings by `make docs`. Shapes are written as `[axis, axis]`, and the
[glossary](glossary.md) defines the terms. Names that the docs do not show are internal.
"""
# Each path is the one to import, below the package `zoo`.
SECTIONS = {
    "Functions": [
        "load",
        "scan",
        "draw",
        "build",
        "train",
        "pretrain",
        "evaluate",
        "compare",
        "audit",
        "register",
    ],
    "Returned objects": [
        "inference.base_scorer.BaseScorer",
        "inference.scorer.Scorer",
        "inference.base_scorer.ScoreRange",
        "inference.explanation.Explanation",
        "library.results.Results",
        "library.summary.Summary",
        "training.run_directory.Run",
        "evaluation.predictors.Evaluation",
        "sweeps.results.SweepResults",
        "audits.result.AuditResult",
    ],
    "Errors": ["ZooError", "ImageError"],
    "Plugin base classes": [
        "components.samplers.Sampler",
        "components.backbones.Backbone",
        "components.nodes.NodeBuilder",
        "components.graphs.GraphBuilder",
        "components.layers.Layer",
        "components.layers.TorchLayer",
        "components.readouts.Readout",
        "components.readouts.ClosedForm",
        "components.losses.Term",
    ],
    "Plugin types": [
        "components.samplers.Patches",
        "components.samplers.base.cut",
        "components.structures.FeatureInfo",
        "components.structures.Layout",
        "components.structures.Part",
        "components.structures.SummarySegment",
        "components.structures.Nodes",
        "components.structures.Graph",
        "components.structures.Prediction",
        "components.structures.Targets",
    ],
}
SECTION_TITLES = {
    "parameters": "Arguments",
    "attributes": "Attributes",
    "returns": "Returns",
    "yields": "Yields",
    "raises": "Raises",
}
PARSER_OPTIONS = {
    "returns_multiple_items": False,
    "returns_named_value": False,
    "warn_missing_types": False,
}


def load_objects() -> dict[str, griffe.Object]:
    """Parse the source, and return the object of each path in `SECTIONS`."""
    package = griffe.load("zoo", search_paths=[ROOT], allow_inspection=False)
    objects = {path: package[path] for paths in SECTIONS.values() for path in paths}
    return {path: item.final_target if item.is_alias else item for path, item in objects.items()}


def list_public_members(class_: griffe.Object) -> list[griffe.Object]:
    """Return the methods and properties that the reference shows."""
    return [
        member
        for name, member in class_.members.items()
        if (not name.startswith("_") or name in ("__call__", "__iter__"))
        and (member.is_function or "property" in member.labels)
    ]


def parse_docstring(item: griffe.Object) -> list[griffe.DocstringSection]:
    """Return the sections of a Google-style docstring."""
    return item.docstring.parse("google", **PARSER_OPTIONS) if item.docstring else []


def format_signature(name: str, function: griffe.Function) -> str:
    """Return a call signature with defaults, and without annotations."""
    parameters = []
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parameters:
            parameters.append("*")
        if parameter.kind is griffe.ParameterKind.var_positional:
            parameters.append(f"*{parameter.name}")
        elif parameter.default is None:
            parameters.append(parameter.name)
        else:
            parameters.append(f"{parameter.name}={parameter.default}")
    return f"{name}({', '.join(parameters)})"


def format_docstring(item: griffe.Object) -> Iterator[str]:
    """Yield the Markdown paragraphs of a docstring."""
    for section in parse_docstring(item):
        kind = section.kind.value
        if kind == "text":
            yield section.value
            continue
        title = SECTION_TITLES[kind]
        lines = []
        for entry in section.value:
            description = " ".join(entry.description.split())
            if kind in ("returns", "yields"):
                lines.append(description)
            else:
                name = entry.annotation if kind == "raises" else entry.name
                lines.append(f"\n- `{name}`: {description}")
        separator = " " if kind in ("returns", "yields") else "\n"
        yield f"**{title}:**{separator}{''.join(lines)}"


def format_object(path: str, item: griffe.Object) -> Iterator[str]:
    """Yield the Markdown paragraphs of a function, or of a class and its members."""
    yield f"### {item.name}"
    if item.is_function:
        yield f"    {format_signature(f'zoo.{path}', item)}"
    else:
        bases = f"({', '.join(map(str, item.bases))})" if item.bases else ""
        yield f"    class zoo.{path}{bases}"
    yield from format_docstring(item)
    for member in list_public_members(item) if item.is_class else ():
        name = f"{item.name}.{member.name}"
        yield f"#### `{format_signature(name, member) if member.is_function else name}`"
        yield from format_docstring(member)


def render_reference(objects: dict[str, griffe.Object]) -> str:
    """Return the text of docs/api.md."""
    paragraphs = [HEADER.strip()]
    for title, paths in SECTIONS.items():
        links = (f"[{objects[path].name}](#{objects[path].name.lower()})" for path in paths)
        paragraphs.append(f"**{title}:** {', '.join(links)}")
    for title, paths in SECTIONS.items():
        paragraphs.append(f"## {title}")
        for path in paths:
            paragraphs += format_object(path, objects[path])
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(render_reference(load_objects()), encoding="utf-8")
