"""Class labels as users give them, some of them missing, and as a model file holds them."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from somatlas.io.archive import State
from somatlas.quality.rows import number_labels


def encode_labels(y: Any, unlabeled: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's index among them, or -1 if it has no label."""
    y = y.tolist() if np.ma.isMaskedArray(y) else y  # a masked label becomes None
    if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":  # NumPy would spell out a -1 or NaN among texts
        y = np.array(y, object)
    labels = column_or_1d(np.asarray(y), warn=True)
    codes, present = number_labels(labels, len(labels))
    if isinstance(unlabeled, str) and unlabeled == "auto":
        others = [label for label in present if label != -1]
        signed = others == [1] or any(isinstance(label, Real) and label < 0 for label in others)
        unlabeled = None if signed else -1
    kept = [label for label in present if label != unlabeled]
    if not kept:
        raise ValueError(f"No row has a label: all {len(labels)} values of y are missing or marked as unlabeled.")
    texts = [isinstance(label, str) for label in kept]
    if any(texts) and not all(texts):
        raise ValueError(f"y mixes text and other labels, such as {kept[0]!r} and {kept[texts.index(not texts[0])]!r}.")

    classes = np.array(sorted(kept), labels.dtype if labels.dtype.kind != "O" or all(texts) else None)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("y contains infinity. Mark a row without a label with NaN, None or -1.")
    places = {label: place for place, label in enumerate(sorted(kept))}
    codes = np.array([*(places.get(label, -1) for label in present), -1], np.intp)[codes]
    if not all(texts):  # only numbers can be measurements in disguise, and the check is slow on text
        check_classification_targets(classes[codes[codes >= 0]])
    return classes, codes


def labels_of_rows(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `encode_labels`, for so many rows, where -1 marks a missing label as it usually does."""
    classes, codes = encode_labels(y, "auto")
    if len(codes) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but y has {len(codes):,} labels.")
    return classes, codes


def classes_to_state(classes: np.ndarray) -> State:
    """Numbers as an array, and text as a list, with whether NumPy held it as objects."""
    return {"values": classes if classes.dtype.kind in "biuf" else classes.tolist(), "objects": classes.dtype == object}


def classes_from_state(state: State) -> np.ndarray:
    classes = np.array(state["values"], object if state["objects"] else None)
    if classes.ndim != 1 or not np.array_equal(classes, np.unique(classes)):
        raise ValueError("its classes are not a sorted list")
    return classes
