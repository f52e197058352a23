"""The source hash of a plugin, which runs and checkpoints store."""

import subprocess
import sys
from pathlib import Path

from zoo import registry
from zoo.plugins.loading import get_plugin_files, load_plugin

PLUGIN = """import zoo
from zoo.components.losses import Term

@zoo.register("loss", "custom")
class Custom(Term):
    def __call__(self, prediction, targets):
        import dgl
        from hashed_constants import FACTOR
        return FACTOR
"""
SCRIPT = """import zoo
FACTOR = {factor}
@zoo.register("loss", "custom")
class Custom:
    def __call__(self, *_):
        return FACTOR
resume = {resume}
print(zoo.registry.get_entries("loss")["custom"].code_hash)
"""


def test_plugin_hash_equals_that_of_release_0_1_0(reset_plugins):
    import dgl  # noqa: F401  Loaded, the bundled DGL is visible to the search for imports.

    Path("plugin.py").write_text(PLUGIN)
    Path("hashed_constants.py").write_bytes(b"FACTOR = 2\r\n")
    load_plugin(Path("plugin.py"))
    load_plugin(Path("plugin.py"))
    assert registry.get_entries("loss")["custom"].code_hash == "40893e37ef29ea9a"
    assert get_plugin_files() == [Path("plugin.py").resolve()]


def test_script_hash_covers_only_the_statements_that_its_component_needs():
    def compute_hash(factor, resume):
        Path("script.py").write_text(SCRIPT.format(factor=factor, resume=resume))
        return subprocess.check_output([sys.executable, "script.py"], text=True).strip()

    released_hash = "834ceabe1c600b5f"
    assert compute_hash(1, False) == compute_hash(1, True) == released_hash
    assert compute_hash(2, True) != released_hash


def test_hash_covers_transitive_imports(reset_plugins):
    def compute_hash(factor):
        Path("transitive_constants.py").write_text(f"FACTOR = {factor}")
        reset_plugins()
        load_plugin(Path("plugin.py"))
        return registry.get_entries("loss")["custom"].code_hash

    Path("plugin.py").write_text(PLUGIN)
    Path("hashed_constants.py").write_text("from transitive_constants import FACTOR")
    assert compute_hash(1) == compute_hash(1) != compute_hash(2)
