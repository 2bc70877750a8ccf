"""Class labels as users give them, some of them missing, and as a model file holds them."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from somatlas.errors import InputError, Parameter
from somatlas.estimators.checks import as_input_error
from somatlas.io.archive import State
from somatlas.quality.rows import factorize_labels


def encode_labels(y: ArrayLike, unlabeled: Any = None, n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index among them, shape (n_rows,), or -1 if it has no label.

    None, NaN and a mask always mark a row without a label, and `unlabeled` names one more mark.
    """
    if np.ndim(unlabeled):
        raise InputError(Parameter("unlabeled"), f" must be a single label; got {unlabeled!r}.")
    with as_input_error():
        y = y.tolist() if np.ma.isMaskedArray(y) else y  # a masked label becomes None
        if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":
            y = np.array(y, object)  # NumPy would spell out a -1 or NaN among texts
        labels = column_or_1d(np.asarray(y), warn=True)
    if n_rows not in (None, len(labels)):
        raise InputError(f"X has {n_rows:,} rows, but y has {len(labels):,} labels.")
    codes, present = factorize_labels(labels, len(labels))
    if isinstance(unlabeled, str) and unlabeled == "auto":
        others = [label for label in present if label != -1]
        signed = others == [1] or any(isinstance(label, Real) and label < 0 for label in others)
        unlabeled = None if signed else -1
    kept = [label for label in present if label != unlabeled]
    if not kept:
        raise InputError(f"No row has a label: all {len(labels)} values of y are missing or marked as unlabeled.")
    texts = [isinstance(label, str) for label in kept]
    if any(texts) and not all(texts):
        fault = f"y mixes text and other labels, such as {kept[0]!r} and {kept[texts.index(not texts[0])]!r}. "
        raise InputError(fault, "If one of them marks a row without a label, pass it as ", Parameter("unlabeled"), ".")

    classes = np.array(sorted(kept), labels.dtype if labels.dtype.kind != "O" or all(texts) else None)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise InputError("y contains infinity. Mark a row without a label with NaN or None.")
    indices = {label: index for index, label in enumerate(sorted(kept))}
    codes = np.array([*(indices.get(label, -1) for label in present), -1], np.intp)[codes]
    if not all(texts):  # only numbers can be measurements in disguise, and the check is slow on text
        with as_input_error():
            check_classification_targets(classes[codes[codes >= 0]])
    return classes, codes


def codes_as_labels(codes: np.ndarray) -> np.ndarray:
    """Return class indices, in which -1 is no label, as a `y` for another estimator: with NaN there."""
    return np.where(codes < 0, np.nan, codes)


def classes_to_state(classes: np.ndarray) -> State:
    """Store numbers as an array, and text as a list, with whether NumPy held it as objects."""
    return {"values": classes if classes.dtype.kind in "biuf" else classes.tolist(), "objects": classes.dtype == object}


def classes_from_state(state: State) -> np.ndarray:
    classes = np.array(state["values"], object if state["objects"] else None)
    if classes.ndim != 1 or not np.array_equal(classes, np.unique(classes)):
        raise ValueError("its classes are not a sorted list")
    return classes
