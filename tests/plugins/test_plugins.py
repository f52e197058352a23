"""The examples of docs/plugins.md, as printed and with common faults inserted."""

import re
from pathlib import Path

import pytest
from conftest import ROOT, make_image

import zoo
from zoo import registry

pytestmark = pytest.mark.usefixtures("reset_plugins")

PAGE = (ROOT / "docs/plugins.md").read_text()
# By slot: the example's code, and the arguments of its command, which end in `--plugin FILE`.
EXAMPLES = {
    re.search(r'register\("(\w+)"', code)[1]: (code, command.split())
    for code, command in re.findall(
        r"```python\n(.*?)```\s+zoo train quickstart (.*?)\n", PAGE, re.S
    )
}
ONE_EPOCH = "train.epochs=1"


def write_example(slot, old="", new=""):
    """Write the slot's example with `old` replaced by `new`, and return its arguments."""
    code, arguments = EXAMPLES[slot]
    assert old in code
    Path(arguments[-1]).write_text(code.replace(old, new) if old else code)
    return arguments


def find_location(slot, text):
    """Return "FILE:LINE: " for the first line of the written example that contains `text`."""
    file = Path(EXAMPLES[slot][1][-1])
    lines = file.read_text().splitlines()
    line_number = next(number for number, line in enumerate(lines, 1) if text in line)
    return f"{file}:{line_number}: "


@pytest.mark.parametrize("slot", registry.SLOTS)
def test_example_trains_and_scores(slot, tiny_recipe, invoke_cli, reset_plugins):
    arguments = write_example(slot)
    assert "--plugin" in invoke_cli("train", tiny_recipe, *arguments[:-2], status=2).stderr
    assert len([line for line in EXAMPLES[slot][0].splitlines()[1:] if line]) <= 12
    invoke_cli("train", tiny_recipe, ONE_EPOCH, *arguments, "--out=run")
    reset_plugins()
    make_image(200, 120).save("a.png")
    make_image(20, 30).save("small.png")
    result = invoke_cli(
        "score", "a.png", "small.png", "--checkpoint=run", *arguments[-2:], "--format=csv"
    )
    assert len({line.split(",")[1] for line in result.stdout.splitlines()[1:]}) == 2


LAYER_RETURN = 'return self.conv(graph, x, edge_weight=graph.edata["weight"])'
# The slot, a text replacement in its example, the line to report, and the cause to report.
FAULTS = [
    ("layers", "graph, x):", "graph, x)", "def forward", "SyntaxError: expected ':'"),
    ("layers", "import nn", "import nm", "import nm", "ImportError: cannot import name 'nm'"),
    ("layers", '"layers"', '"leyers"', "@zoo", 'Did you mean "layers"?'),
    ("layers", '"tag"', '"gcn"', "@zoo", "already registered"),
    ("layers", "*, ", "", "@zoo", '"hops" is an option, so it must be keyword-only'),
    ("layers", "super().__init__()", "pass", "self.conv =", "before Module.__init__()"),
    ("layers", "k=hops", "hops=hops", "self.conv =", "unexpected keyword argument 'hops'"),
    ("layers", "self, graph, x", "self, x", "def forward", "must define forward(self, graph, x)"),
    ("layers", "def forward", "def foward", "@zoo", "must define forward(self, graph, x)"),
    ("layers", "width, width", "width, 5", "def forward", "changes the width sets self.width"),
    ("layers", "width, width", "5, width", "return", "RuntimeError"),
    ("layers", '["weight"]', '["w"]', "return", "KeyError: 'w'"),
    ("layers", "return ", "", "def forward", "returned None as its output"),
    ("layers", LAYER_RETURN, "return x.log()", "def forward", "NaN or infinity from finite input"),
    ("layers", LAYER_RETURN, "return (x - x).sqrt()", "def forward", "gradient that is NaN"),
    ("layers", LAYER_RETURN, "return x.exp().add_(1)", "@zoo", "modified by an inplace operation"),
    ("layers", "hops: int", "hops: 'Int'", "@zoo", "name 'Int' is not defined"),
    ("sampler", "self.most, self.l", "self.count, self.l", "@zoo", "must set self.most"),
    ("sampler", "(size, size)", "size", "@zoo", "must set self.shape to the height and width"),
    (
        "sampler",
        "image, random",
        "image",
        "def __call__",
        "must define __call__(self, image, random)",
    ),
    ("sampler", "Patches.of(", "(", "def __call__", "returned a tuple; it must return Patches"),
    ("sampler", "self.shape[0]))", "20))", "def __call__", "shape [6, 3, 20, 20] as pixels"),
    ("sampler", "cut(image", "cut(image.float()", "def __call__", "neither uint8 nor in 0..1"),
    ("sampler", "range(self.most)", "9 * [0]", "def __call__", "9 patches, and self.most is 6"),
    ("sampler", "image.shape[1:]", "image.size", "down, across =", "TypeError"),
    ("backbone", "[count], 2", "count, 2", "@zoo", "must set self.channels to a list"),
    ("backbone", "[count], 2", "[7], 2", "def forward", "self.channels[0], height, width]"),
    ("backbone", ".abs()]", ".abs()][0]", "def forward", "it must return a list of 1"),
    ("backbone", ".abs()", ".mean((2, 3))", "def forward", "as map 0"),
    ("backbone", ".abs()", ".sqrt()", "def forward", "NaN"),
    ("backbone", "super().__init__()", "open('w.pt')", "open(", "FileNotFoundError"),
    ("nodes", "[:, None]", "", "def __call__", "must be a tensor [patches, cells, width]"),
    ("nodes", "cat(peaks,", "cat(2 * peaks,", "def __call__", "self.width(channels)"),
    (
        "nodes",
        "__call__",
        "forward",
        "def forward",
        "must define __call__(self, maps), not forward",
    ),
    ("nodes", ".float()", ".double()", "def __call__", "must be float32"),
    ("graph", "def connect", "def build", "@zoo", "must define connect(self, x, nodes, pairs)"),
    ("graph", "distance < self.radius, ", "", "def connect", "must return edges and weights"),
    ("graph", "distance < self.radius", "distance", "def connect", "must be bool"),
    ("graph", "distance < self.radius", "pairs.nonzero()", "def connect", "graphs, nodes, nodes"),
    ("graph", ".exp()", "", "def connect", "negative weight"),
    ("graph", ".exp()", ".log()", "def connect", "NaN"),
    ("readout", "Prediction((", "((", "def forward", "must return Prediction(score, weights)"),
    ("readout", ".sum(1)", ".sum(1, True)", "def forward", "as the score"),
    ("readout", "-1e9", "[]", "weights =", "TypeError"),
    ("readout", ".softmax(1)", ".log()", "def forward", "NaN"),
    ("loss", ".mean()", "", "def __call__", "Take the mean"),
    ("loss", ".mean()", ".mean().item()", "def __call__", "returned a float as the loss"),
    ("loss", ".mean()", ".mean().detach()", "def __call__", "without a gradient"),
    ("loss", ".mean()", ".mean() / 0", "def __call__", "NaN or infinity"),
    ("loss", "targets.score", "targets", "error =", "TypeError"),
]


@pytest.mark.parametrize(("slot", "old", "new", "line", "cause"), FAULTS)
def test_fault_is_reported_with_its_line(slot, old, new, line, cause, tiny_recipe, invoke_cli):
    arguments = write_example(slot, old, new)
    message = invoke_cli("train", tiny_recipe, ONE_EPOCH, *arguments, status=2).stderr
    assert cause in message
    assert find_location(slot, line) in message


def test_node_builder_and_graph_builder_need_no_base_class(tiny_recipe, invoke_cli):
    nodes_arguments = write_example("nodes", "(NodeBuilder)", "")
    graph_arguments = write_example("graph", "(GraphBuilder)", "")
    graph_file = Path("my_graph.py")
    graph_file.write_text(graph_file.read_text().replace("super().__init__()", ""))
    invoke_cli("train", tiny_recipe, ONE_EPOCH, *nodes_arguments, *graph_arguments)


def test_file_that_registers_nothing_is_reported(tiny_recipe, invoke_cli):
    arguments = write_example("layers", "@zoo", "# ")
    message = invoke_cli("train", tiny_recipe, *arguments, status=2).stderr
    assert "my_layer.py registered nothing" in message


def test_syntax_error_in_an_imported_module_is_located(invoke_cli):
    Path("sibling_module.py").write_text("x = 1\ny = (")
    arguments = write_example("loss", "import zoo", "import zoo, sibling_module")
    message = invoke_cli("list", *arguments[-2:], status=2).stderr
    assert "sibling_module.py:2: SyntaxError" in message


def test_fault_fails_only_the_sweep_runs_that_use_the_plugin(tiny_recipe, invoke_cli):
    plugin_option = write_example("layers", '["weight"]', '["w"]')[-2:]
    arguments = (ONE_EPOCH, "--vary=model.layers=gcn,tag", "--seeds=1", *plugin_option)
    message = invoke_cli("compare", tiny_recipe, *arguments, status=1).stderr
    assert f"{find_location('layers', 'return')}KeyError" in message
    assert "validation SRCC" in message


def test_fault_during_scoring_is_located(tiny_recipe, invoke_cli):
    arguments = write_example(
        "sampler", "        down,", "        assert image.shape[1] != 120\n        down,"
    )
    invoke_cli("train", tiny_recipe, ONE_EPOCH, *arguments, "--out=run")
    make_image(200, 120).save("a.png")
    message = invoke_cli("score", "a.png", "--checkpoint=run", *arguments[-2:], status=2).stderr
    assert f"{find_location('sampler', 'assert')}AssertionError" in message
    with pytest.raises(AssertionError):
        zoo.load("./run").score("a.png")
