"""`somatlas forecast`: the next values of a series, by the method that did best over rolling origins.

- ``time_index.py``: the regular steps that some times lie on, with their closures, clock changes and seasons.
- ``series.py``: finds a table's series and its column of times, and puts the values in order.
- ``lags.py``: turns a series into rows of lagged values; finds spikes, seasons and random walks.
- ``arima.py``, ``theta.py``, ``smoothing.py``: three models of trend and season, which share one filter.
- ``trend.py``: fits those to the values or their logarithms; the naive forecasts.
- ``models.py``: the map and its RBF layer on lagged rows, and the search for their settings on a validation split.
- ``backtest.py``: the errors over rolling origins, the choice of a method, and the width of the intervals.
- ``fitted.py``: what a model file holds of a series.
- ``report.py``: the tables, the summary and the verdict of a finished run.
- ``fitting.py``: the fit of one series, which calls these in that order.
- ``chart.py``, ``page.py``: the page.
- ``estimator.py``: `Forecast`, for one series or several.
"""
