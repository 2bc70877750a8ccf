"""A radial basis function (RBF) network whose centres are a map's units, after Orr.

- ``layer.py``: the linear algebra. Ridge regression or forward selection, tuned by generalized cross-validation (GCV).
- ``estimators.py``: `RBFRegressor` and `RBFClassifier`, which choose the centres and measure the rows against them.
"""
