"""Targets, comparisons, drift, SQL and workbooks; forecasts and sites."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier

from somatlas import Atlas, Forecast, Relocation
from wide import Against, Growth
from wide.tables import command, table


def calls():
    with tempfile.TemporaryDirectory() as folder:
        yield from _tables(Path(folder))
    yield from _series()
    yield from _sites()


def _with_outcome(n_rows, n_numbers=8, n_samples=12):
    run = pl.int_range(pl.len()) % n_samples
    frame = table(n_rows, n_numbers, 2).with_columns(run=run, dose=run % 2)
    return frame.with_columns(churn=frame["x0"] * frame["x1"] > np.random.default_rng(0).normal(size=n_rows))


def _tables(folder):
    small, large, broad = _with_outcome(8000), _with_outcome(80_000), _with_outcome(800, 800)
    for name, options in {"target": {"target": "churn"}, "compare": {"by": "run", "compare": "dose"}}.items():
        fit = Atlas(**options).fit
        yield Growth(f"Atlas.fit, {name}, rows", partial(fit, small), partial(fit, large))
        yield Growth(f"Atlas.fit, {name}, columns", partial(fit, _with_outcome(800, 80)), partial(fit, broad))
        yield Against(f"Atlas.fit, {name}", partial(fit, large), "a plain fit", partial(Atlas().fit, large), False)
    yield Growth("Atlas.fit, compare, samples", *(partial(fit, _with_outcome(20_000, 8, count)) for count in (20, 200)))
    boosted = partial(HistGradientBoostingClassifier().fit, large.select("^x.*$"), large["churn"])
    yield Against("Atlas.fit, target", partial(Atlas(target="churn").fit, large), "boosted trees", boosted, False)

    atlases = [Atlas().fit(frame) for frame in (small, large, broad)]
    for atlas, frame in zip(atlases[1:], (large, broad), strict=True):
        numbers, size = frame.select("^x.*$").to_numpy(), f"{frame.height:,} x {frame.width}"
        tests = partial(ks_2samp, numbers, numbers + 0.1, method="asymp")
        yield Against(f"drift, {size}", partial(atlas.drift, frame), "ks_2samp", tests)
    yield Growth("drift", partial(atlases[1].drift, small), partial(atlases[1].drift, large))
    yield Growth("fit and to_sql", *(lambda own=own: Atlas().fit(own).to_sql() for own in (small, large)))
    small.write_csv(path := folder / "rows.csv")
    workbook = partial(command, "map", path, "--format", "xlsx", "--out", folder / "map")
    yield Against("somatlas map to xlsx", workbook, "write_excel", partial(small.write_excel, folder / "a.xlsx"), False)


def _series():
    rng = np.random.default_rng(0)
    values = 100 + rng.normal(size=5000).cumsum() + 5 * np.sin(np.arange(5000) * np.pi / 3.5)
    yield Growth("Forecast, values", *(partial(Forecast(steps=7).fit, values[:count]) for count in (500, 5000)))
    yield Growth("Forecast, steps", *(partial(Forecast(steps=count).fit, values[:1000]) for count in (5, 50)))
    shops = pl.DataFrame({"shop": np.arange(2400) // 80, "sales": values[:2400]})
    fit = Forecast("sales", steps=4, by="shop").fit
    yield Growth("Forecast, series", partial(fit, shops[:240]), partial(fit, shops))


def _sites():
    rng = np.random.default_rng(0)
    places = pl.DataFrame(rng.normal(size=(40, 2))[rng.integers(40, size=50_000)] * 9, ["x", "y"], orient="row")
    places = places + pl.DataFrame(rng.normal(size=places.shape), orient="row")

    def plan(n_demand, n_sites, n_candidates=None, **params):
        sites = places[-n_sites:].with_columns(beds=1.2 * n_demand / n_sites)
        candidates = None if n_candidates is None else places[:n_candidates]
        return partial(Relocation(**params).fit, sites, places[:n_demand], candidates)

    yield Growth("Relocation, adding, demand", plan(3000, 20, add=5), plan(30_000, 20, add=5))
    yield Growth("Relocation, closing, sites", plan(5000, 20, close=5), plan(5000, 200, close=5))
    yield Growth("Relocation, candidates", plan(5000, 20, 200, add=5), plan(5000, 20, 2000, add=5))
    yield Growth("Relocation, capacities", *(plan(count, 10, capacity="beds", add=1) for count in (300, 3000)))
