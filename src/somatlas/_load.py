"""A model file to the class that wrote it."""

import os

from sklearn.base import BaseEstimator

from somatlas.estimators.storage import restore
from somatlas.io.archive import read_archive, report_damage


def load(path: str | os.PathLike[str]) -> BaseEstimator:
    """Open a model that ``save`` or ``somatlas map`` wrote.

    The file holds only arrays and JSON, so opening it runs no code from it.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        Of the class that wrote the file.

    Raises
    ------
    InputError
        If the file is damaged, is no model, or needs a later release.
    """
    state = read_archive(path)
    with report_damage(path):
        return restore(state)
