"""Predictions of a model for the samples of a dataset."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from zoo.datasets.samples import Dataset, Sample
from zoo.errors import ZooError
from zoo.evaluation.metrics import Metrics, compute_metrics, compute_pair_accuracy
from zoo.features.source import FeatureSource
from zoo.models.encoded import EncodedImage
from zoo.models.network import QualityModel
from zoo.utils import distributed
from zoo.utils.progress import track_progress

_NODES_PER_BATCH = 4096
_VALUES_PER_BATCH = 2**24


def predict_raw_scores(
    model: QualityModel,
    features: FeatureSource,
    samples: Sequence[Sample],
    augmentation_indices: Sequence[int],
) -> np.ndarray:
    """Predict uncalibrated scores. In distributed training, every rank must call this.

    Args:
        model: The model. It is left in eval mode.
        features: The source of the encoded images.
        samples: The images. Those with identical content are scored once.
        augmentation_indices: The augmentations to average over.

    Returns:
        The scores, [samples].

    Raises:
        ZooError: If a score is not finite.
    """
    model.eval()
    unique_samples = {sample.content_hash: sample for sample in samples}
    local_samples = distributed.shard_items(list(unique_samples.values()))
    augmentation_count = len(augmentation_indices)
    images = features.stream((sample, augmentation_indices) for sample in local_samples)
    images = track_progress(images, len(local_samples) * augmentation_count, "Scoring")
    with torch.no_grad():
        batch_scores = [
            model.predict(batch, augmentation_count).raw_score
            for batch in batch_encoded_images(images, augmentation_count)
        ]
    local_scores = torch.cat(batch_scores).tolist() if batch_scores else []
    scores_by_hash = dict(zip(unique_samples, distributed.gather_items(local_scores), strict=True))
    scores = np.array([scores_by_hash[sample.content_hash] for sample in samples])
    if not np.isfinite(scores).all():
        raise ZooError("the model diverged: its scores are not finite. Lower train.lr.")
    return scores


def calibrate_scores(model: QualityModel, raw_scores: np.ndarray) -> np.ndarray:
    """Map raw scores, [images], to the model's output scale."""
    return model.calibrate(torch.from_numpy(raw_scores).to(model.device)).cpu().numpy()


def compute_dataset_metrics(
    dataset: Dataset,
    samples: Sequence[Sample],
    predicted: np.ndarray,
    *,
    with_errors: bool = True,
    with_logistic: bool = True,
) -> Metrics:
    """Compute pair accuracy for an order-only dataset, and correlations for a rated one.

    Args:
        dataset: The dataset that `samples` belong to.
        samples: The labeled images.
        predicted: Predictions in the direction of the dataset's labels, [samples].
        with_errors: See `compute_metrics`.
        with_logistic: See `compute_metrics`.
    """
    labels = [sample.score for sample in samples]
    if dataset.source.order_only:
        return compute_pair_accuracy(predicted, labels, [sample.group for sample in samples])
    return compute_metrics(predicted, labels, with_errors=with_errors, with_logistic=with_logistic)


def make_prediction_row(sample: Sample, predicted: float) -> dict[str, Any]:
    """Return the row of a predictions file for one image."""
    return {
        "image": sample.name,
        "split": sample.split,
        "label": sample.score,
        "prediction": predicted,
        "group": sample.group,
        "content": sample.content_hash,
    }


def batch_encoded_images(
    images: Iterable[EncodedImage], multiple_of: int = 1
) -> Iterator[list[EncodedImage]]:
    """Group encoded images into batches of bounded memory.

    Args:
        images: The encoded images, in order.
        multiple_of: Batch sizes are a multiple of this, to keep an image's augmentations together.
    """
    batch: list[EncodedImage] = []
    node_count = 0
    value_count = 0
    for image in images:
        batch.append(image)
        node_count += image.node_count
        value_count += image.value_count
        is_full = node_count >= _NODES_PER_BATCH or value_count >= _VALUES_PER_BATCH
        if is_full and len(batch) % multiple_of == 0:
            yield batch
            batch = []
            node_count = 0
            value_count = 0
    if batch:
        yield batch
