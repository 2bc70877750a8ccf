"""The cells that a map trains on, drawn so that each sample has the same say."""

from typing import NamedTuple

import numpy as np

from somatlas.fields.cytometry.cells import Annotations

_MOST_CELLS, _LEAST_QUOTA = 2**16, 200


class Draw(NamedTuple):
    """The rising `indices` of some cells, their `weights` in training, and how many cells each stands for."""

    indices: np.ndarray
    weights: np.ndarray
    copies: np.ndarray


def draw_balanced(annotations: Annotations, samples: np.ndarray | None, order: list[int]) -> Draw:
    """Draw at most one quota from each sample, and weigh the cells so that the samples weigh the same.

    `samples` gives each row of the `annotations` its sample. Without it, each recording is one. A sample of under 200
    cells counts in proportion, or a few stray events would take units from all others.
    """
    starts, rng = annotations.starts, np.random.default_rng(0)
    members: list[np.ndarray | range]
    if samples is None or not annotations.is_by_cell:
        members = [range(starts[i], starts[i + 1]) for i in order]
    else:
        ranked = np.argsort(samples, kind="stable")
        members = [*np.split(ranked, np.flatnonzero(np.diff(samples[ranked])) + 1)]
    quota = max(_MOST_CELLS // len(members), _LEAST_QUOTA) if starts[-1] > _MOST_CELLS else _MOST_CELLS
    parts = []
    for own in members:
        picks = rng.choice(len(own), min(quota, len(own)), replace=False)
        indices = picks + own.start if isinstance(own, range) else own[picks]
        weight = 1 / max(len(picks), _LEAST_QUOTA)
        parts.append((indices, np.full(len(picks), weight), np.full(len(picks), len(own) / len(picks))))
    indices, weights, copies = map(np.concatenate, zip(*parts, strict=True))
    rising = np.argsort(indices)
    return Draw(indices[rising], weights[rising] / weights.max(), copies[rising])
