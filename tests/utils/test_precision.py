"""bf16 against fp32, when `auto` selects each, and fp32 matrix products in oneDNN."""

import csv

import pytest
import torch
from conftest import FINE_TUNING_OVERRIDES
from torch.overrides import TorchFunctionMode

import zoo
from zoo.checkpoints.catalog import is_bf16_validated, read_catalog, resolve_checkpoint
from zoo.utils import onednn
from zoo.utils.hardware import Hardware


class SimulatedMatmul(TorchFunctionMode):
    """Simulate oneDNN on any CPU, and record the precision setting of every product."""

    def __init__(self, rounds_to_bf16):
        super().__init__()
        self.rounds_to_bf16 = rounds_to_bf16
        self.settings = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.Tensor.matmul:
            return function(*args, **(kwargs or {}))
        self.settings.append(torch.backends.mkldnn.matmul.fp32_precision)
        if self.rounds_to_bf16 and self.settings[-1] == "bf16":
            args = [operand.bfloat16() for operand in args]
        return function(*(operand.double() for operand in args)).float()


@pytest.fixture
def set_cpu_features(monkeypatch):
    """A function that replaces the CPU features that torch reports."""

    def set_features(*names):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(names, True))
        onednn._is_onednn_matmul_exact.cache_clear()

    yield set_features
    onednn._is_onednn_matmul_exact.cache_clear()


def set_native_bf16(monkeypatch, is_supported):
    monkeypatch.setattr("zoo.utils.hardware.has_native_bf16", lambda device: is_supported)


def assert_matmul_has_fp32_precision():
    left, right = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0))
    expected = torch.mm(left.double(), right.double())
    original_setting = torch.backends.mkldnn.matmul.fp32_precision
    with onednn.use_onednn_matmul():
        actual = left @ right
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=1e-3)
    assert torch.backends.mkldnn.matmul.fp32_precision == original_setting


def test_bf16_scores_are_close_to_fp32(trained_run, label_table):
    paths = sorted(label_table.parent.glob("*.png"))[:6]
    expected = zoo.load(trained_run, device="cpu", precision="fp32").score(paths)
    actual = zoo.load(trained_run, device="cpu", precision="bf16").score(paths)
    assert actual != expected
    assert actual == pytest.approx(expected, abs=1.0)


@pytest.mark.parametrize("overrides", [[], FINE_TUNING_OVERRIDES], ids=["frozen", "fine-tuned"])
def test_run_predictions_match_scores_without_bf16(
    tiny_recipe, label_table, overrides, monkeypatch
):
    set_native_bf16(monkeypatch, True)
    run = zoo.train(tiny_recipe, [*overrides, "train.epochs=1"], device="cpu")
    assert run.metrics["precision"] == ("bf16" if overrides else "fp32")
    rows = list(csv.DictReader((run.directory / "predictions.csv").read_text().splitlines()))
    paths = [label_table.parent / row["image"] for row in rows]
    scores = zoo.load(run, device="cpu").score(paths)
    set_native_bf16(monkeypatch, False)
    assert zoo.load(run, device="cpu").score(paths) == scores
    assert scores == pytest.approx([float(row["prediction"]) for row in rows], abs=0.01)


def test_only_measured_checkpoints_are_bf16_validated(trained_run, tmp_path):
    names = [*read_catalog(), trained_run.directory]
    validated_names = [name for name in names if is_bf16_validated(resolve_checkpoint(name))]
    assert validated_names == ["uhd-fast", "uhd-best"]
    assert not is_bf16_validated(tmp_path / "uhd-fast.safetensors")


@pytest.mark.parametrize(
    ("feature", "expected"), [("avx2", "fp32"), ("avx512_bf16", "bf16"), ("amx_tile", "bf16")]
)
def test_auto_selects_bf16_only_if_native_and_validated(feature, expected, set_cpu_features):
    set_cpu_features(feature)
    assert Hardware.select("cpu").precision == "fp32"
    assert Hardware.select("cpu", bf16_validated=True).precision == expected
    assert Hardware.select("cpu").select_training_precision().precision == expected
    assert Hardware.select("cpu", "fp32").select_training_precision().precision == "fp32"


@pytest.mark.parametrize(
    ("features", "rounds_to_bf16", "expects_onednn"),
    [
        (["avx512_bf16"], False, True),
        (["avx512_bf16"], True, False),
        (["avx512_bf16", "amx_tile"], False, False),
        (["avx2"], False, False),
    ],
    ids=["exact", "rounding", "amx", "no-bf16"],
)
def test_onednn_matmul_is_enabled_only_where_exact(
    features, rounds_to_bf16, expects_onednn, set_cpu_features
):
    set_cpu_features(*features)
    with SimulatedMatmul(rounds_to_bf16) as matmul:
        assert_matmul_has_fp32_precision()
    assert (matmul.settings[-1] == "bf16") == expects_onednn


def test_onednn_matmul_keeps_fp32_precision_with_this_cpus_kernels(set_cpu_features):
    set_cpu_features("avx512_bf16")  # So that the probe runs, whatever the CPU.
    assert_matmul_has_fp32_precision()
