"""What a page shows. Every array has one entry for each unit, and every string is shown as text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class ScalePanel:
    """A small map on a colour scale.

    `shades` run from 0 to 1, with NaN for a blank unit, and `ticks` label the shades 0, 0.5 and 1. `values` are what
    the pointer shows: of the `kind` "number", "date" (days since 1970) or "time" (hours).
    """

    title: str
    shades: np.ndarray
    values: np.ndarray
    ticks: Sequence[str]
    note: str = ""
    kind: str = "number"
    palette: str = "values"


@dataclass
class ClassPanel:
    """A small map of categories. `classes` index `names`, with -1 for a blank unit, and `shares` say how surely."""

    title: str
    classes: np.ndarray
    names: Sequence[str]
    shares: np.ndarray
    note: str = ""


Panel = ScalePanel | ClassPanel


@dataclass
class Section:
    title: str
    panels: Sequence[Panel]
    note: str = ""


@dataclass
class Cluster:
    size: int
    share: float
    description: str
    evidence: str


@dataclass
class Page:
    """`positions` holds each unit's (x, y), with neighbours one step apart on a grid of this `topology`."""

    title: str
    facts: Sequence[str]
    positions: np.ndarray
    topology: str
    unit_clusters: np.ndarray
    clusters: Sequence[Cluster]
    sections: Sequence[Section]
