"""`somatlas forecast`: autoregression of one series by a map and an RBF layer, scored against naive forecasts.

- ``time_index.py``: the regular steps that some times lie on, and their season.
- ``series.py``: finds a table's series and its column of times, and puts the values in order.
- ``lags.py``: turns a series into rows of lagged values; finds spikes, seasons and mean reversion.
- ``models.py``: the model of such rows, and the search for its settings on a validation split.
- ``report.py``: the tables, the summary and the verdict of a finished run.
- ``page.py``: the same as a page with figures.
- ``estimator.py``: `Forecast`, which calls these in that order.
"""
