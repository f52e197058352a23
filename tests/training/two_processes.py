"""Computes one batch's gradients and some scores, for test_distributed.py.

It is imported for one process, and run under torchrun for two.
"""

import sys

import torch
from safetensors.torch import save_file

from zoo.config.recipe import load_recipe
from zoo.evaluation.predictions import predict_raw_scores
from zoo.training.run import TrainingRun
from zoo.utils import distributed
from zoo.utils.hardware import Hardware


def compute_gradients_and_scores(recipe_file):
    hardware = Hardware.select("cpu", "fp32")
    tensors = {}
    for batch_size in (7, 1):  # Shards of 4 and 3 images, then of 1 and 0.
        overrides = ["model.backbone.frozen=false", f"train.batch_size={batch_size}", "loss.mse=1"]
        run = TrainingRun.from_recipe(load_recipe(recipe_file, overrides), hardware)
        task = run.create_trainer().task
        torch.manual_seed(0)
        task.compute_gradients(next(task.iterate_epoch(0)))
        gradients = [parameter.grad.flatten() for parameter in task.model.parameters()]
        tensors[f"gradient{batch_size}"] = torch.cat(gradients)
    samples = task.data.datasets[0].samples[:11]
    tensors["scores"] = torch.tensor(predict_raw_scores(task.model, task.features, samples, (0, 1)))
    return tensors


if __name__ == "__main__":
    with distributed.join_process_group(torch.device("cpu")):
        path = f"rank{distributed.get_rank()}.safetensors"
        save_file(compute_gradients_and_scores(sys.argv[1]), path)
