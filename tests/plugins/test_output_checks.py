"""The contract checks that no edit of a documented example reaches."""

from types import SimpleNamespace

import pytest
import torch

from zoo.components.samplers import Patches, Sampler
from zoo.components.structures import Prediction
from zoo.plugins import output_checks
from zoo.plugins.output_checks import ContractViolation


def test_boxes_in_pixels_are_rejected():
    sampler = Sampler()
    sampler.shape = (8, 8)
    sampler.most = 1
    image = torch.zeros(3, 16, 16)
    pixels = torch.zeros(1, 3, 8, 8)
    boxes = torch.tensor([[0.0, 0.0, 8.0, 8.0]])
    output_checks.check_sampler_output(sampler, Patches.of((pixels, boxes / 16)), image)
    with pytest.raises(ContractViolation, match="boxes up to 8; they must be fractions"):
        output_checks.check_sampler_output(sampler, Patches.of((pixels, boxes)), image)


def test_readout_must_return_the_extras_that_it_declares():
    readout = SimpleNamespace(provides=("logits", "variance"))
    prediction = Prediction(torch.zeros(2), torch.zeros(2, 3), {"logits": torch.zeros(2)})
    with pytest.raises(ContractViolation, match="no variance in its extras"):
        output_checks.check_readout_output(readout, prediction, torch.zeros(2, 3, 4), None)


def test_nan_output_is_a_violation_only_for_finite_input():
    nan = torch.tensor([torch.nan])
    output_checks.check_finite([nan], [nan])
    with pytest.raises(ContractViolation, match=r"from finite input of up to 7$"):
        output_checks.check_finite([nan], [torch.tensor([-7.0, 2.0])])
