"""Kamimura's contradiction resolution: a self-organizing map, an RBF network on its units, and forecasts by both.

Read the files in this order. Each builds on those before it.

- ``firing.py``: compiled kernels that turn a row's distances to the units into their firing probabilities. Its first
  paragraph has the method's symbols; the rest can wait.
- ``training.py``: one training iteration, which moves each unit to the mean of the rows weighted by its firing.
- ``estimator.py``: `ContradictionSOM`, with the training loop, the radius' schedule and the method's measures.
- ``rbf/``: `RBFRegressor` and `RBFClassifier`, a linear layer over a Gaussian on each unit.
- ``plot.py``: the layer's output weights on the map, and U-matrices at several values of beta.
- ``forecast/``: `Forecast` and its page, which apply the map and the layer to a time series.
"""
