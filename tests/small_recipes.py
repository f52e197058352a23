"""Reduced versions of the bundled recipes, which train in about a second."""

from zoo.config.recipe import load_recipe

SMALL_BACKBONES = {  # By the prefix of the original backbone's name.
    **dict.fromkeys(("vit", "clip", "siglip", "deit"), "test_vit"),
    "swin": "swin_tiny_patch4_window7_224",
    **dict.fromkeys(("mobilenet", "ghostnet"), "mobilenetv3_small_050"),
    **dict.fromkeys(("resnet", "vgg"), "resnet10t"),
}
SMALL_SAMPLER_OPTIONS = {
    "size": 64,
    "width": 96,
    "columns": 3,
    "rows": 2,
    "count": 2,
    "cells": 2,
    "short_sides": [80, 64],
}
EXTRA_OVERRIDES = {  # What a recipe needs in addition, to fit its smaller backbone.
    "hyperiqa": ["model.nodes.sides=[2,7]", "model.readout.hidden=16"],
    "stairiqa": ["model.nodes.sides=[8,4]"],
    "dbcnn": ["model.backbone.0.stages=[3]", "model.sampler.size=32", "model.sampler.budget=2"],
    "deiqt": ["model.backbone.stages=[-1]", "model.readout.heads=2"],
    "contrique": ["model.sampler.budget=2"],
    "eqcnet-style": ["model.projection.width=16", "model.readout.pivots=5"],
    "graphiqa": ["train.copies=3"],
}


def make_small_recipe(name):
    """Return the recipe's components at a small size, on untrained backbones of the same family."""
    recipe = load_recipe(name).to_dict()
    model = recipe["model"]
    sampler = model["sampler"]
    sampler |= {key: value for key, value in SMALL_SAMPLER_OPTIONS.items() if sampler.get(key)}
    for backbone in model["backbone"]:
        if sampler["name"] == "multi_scale" and backbone["views"]:
            backbone["views"] = ["short_64"]
        if "size" not in backbone:  # Not a timm model, so it downloads nothing.
            continue
        if backbone["size"]:
            backbone["size"] = 64
        prefix = next(prefix for prefix in SMALL_BACKBONES if backbone["name"].startswith(prefix))
        backbone |= {"name": SMALL_BACKBONES[prefix], "pretrained": False, "stages": [0, 1]}
    if "cells" in model["nodes"]:
        model["nodes"]["cells"] = 2
    for layer in model["layers"]:
        if "width" in layer:
            layer["width"] = 16
    return load_recipe(recipe, EXTRA_OVERRIDES.get(name)).to_dict()


def make_small_training_recipe(name, label_table):
    """Reduce `label_table` to 12 rows in place, and return a small recipe that trains on it."""
    rows = "\n".join(label_table.read_text().splitlines()[1::5])
    label_table.write_text(f"image,score,group\n{rows}")
    return make_small_recipe(name) | {"data": {"labels": str(label_table)}}
