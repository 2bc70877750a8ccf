"""Every mean, median, share and count in clusters.csv and in the page equals a plain group-by of rows.csv."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somatlas import SOM, Atlas, TreeAtlas
from somatlas.atlas.streaming import packing
from somatlas.io.streaming import large

SEGMENTS = ["air_quality", "bfi", "credit_data", "mlc_churn", "wa_churn"]
WAYS = {
    "map": ["map", "--shape", "6x8", "--clusters", "4"],
    "stream": ["map", "--shape", "6x8", "--clusters", "4", "--stream"],
    "tree": ["tree", "--clusters", "4", "--starts", "1"],
}


@pytest.fixture
def run(run, monkeypatch):
    """A stream's sample and chunks are a small part of these tables."""
    monkeypatch.setattr(packing, "CHUNK_VALUES", 20_000)
    monkeypatch.setattr(large, "SAMPLE_ROWS", 600)
    return run


def make_table(rng, n=2000):
    group = rng.integers(4, size=n)
    frame = pd.DataFrame(
        {
            "skewed": np.exp(group + rng.normal(size=n)).round(3),
            "outliers": np.where(rng.random(n) < 0.01, 1e5, 3 * (group == 1) + rng.normal(size=n)).round(2),
            "mostly_zero": np.where(rng.random(n) < 0.1 * group, rng.exponential(900, n).round(), 0),
            "rating": np.clip(group + rng.integers(3, size=n), 1, 5),
            "flag": (rng.random(n) < 0.2 + 0.2 * group).astype(int),
            "member": np.where(rng.random(n) < 0.9 - 0.25 * group, "yes", "no"),
            "colour": np.array(["red", "green", "blue"])[(group + (rng.random(n) < 0.2)) % 3],
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.08)


def read_values(column):
    """A column of rows.csv as numbers, with dates in days and times in hours."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    first = column.dropna().iloc[0]
    if re.match(r"\d+[-/]\d+[-/]\d+", first):
        return (
            pd.to_datetime(column, utc=True, dayfirst="/" in first).dt.tz_localize(None) - pd.Timestamp(0)
        ) / pd.Timedelta(days=1)
    return pd.to_timedelta(column.str.replace(".", ":", 2 * (":" not in first))) / pd.Timedelta(hours=1)


def mean(values, weights):
    known = values.notna() & (weights > 0)
    return np.average(values[known], weights=weights[known]) if known.any() else np.nan


def sum_distribution(distribution, units):
    """What the page's scripts work out for a set of units: the weight in each bin, and the mean."""
    of_entry = np.repeat(np.arange(len(distribution["starts"]) - 1), np.diff(distribution["starts"]))
    bins, weights = np.array(distribution["bins"], int), np.array(distribution["weights"]) * np.isin(of_entry, units)
    known = (bins < distribution["size"]) & (weights > 0)
    has_mean = distribution["axis"] and known.any()
    means = np.array(distribution["axis"]["means"])[of_entry[known]] if has_mean else None
    return np.bincount(bins, weights, distribution["size"] + 1), np.average(
        means, weights=weights[known]
    ) if has_mean else np.nan


def check_results(folder, unpack, holds_rows=True):
    """Returns the number of the page's means that are shown, and the number that are withheld."""
    rows, clusters = (pd.read_csv(folder / f"{name}.csv", low_memory=False) for name in ("rows", "clusters"))
    rows = rows[rows["som_cluster"] >= 0]
    weights = rows["w"] if "weight" in clusters else pd.Series(1, rows.index)
    data = unpack(next(folder.glob("*.html")).read_text(encoding="utf-8"))
    labels = np.array(data.get("labels") or pd.read_csv(folder / "units.csv")["som_cluster"])
    names = [name for name in clusters if name in rows and name != "som_cluster"]
    numbers = {name: read_values(rows[name]) for name in names if f"{name}_median" in clusters}
    assert {*names} == {*numbers} | {name for name in names if f"{name}_share" in clusters}
    distributions = {entry["title"]: entry for entry in [*data["distributions"], data.get("label")] if entry}
    assert distributions.keys() == set(names)
    n_shown = n_withheld = 0
    for k, figures in clusters.set_index("som_cluster").iterrows():
        inside = rows["som_cluster"] == k
        w = weights[inside]
        assert (figures["size"], figures["share"]) == pytest.approx((inside.sum(), w.sum() / weights.sum()))
        assert np.array(data.get("sizes") or data["hits"])[labels == k].sum() == inside.sum()
        for name in names:
            counts, shown_mean = sum_distribution(distributions[name], np.flatnonzero(labels == k))
            cells = rows[name][inside]
            assert (counts[-1], counts.sum()) == pytest.approx((w[cells.isna()].sum(), w.sum()), rel=1e-5)
            if name not in numbers:
                shares = w.groupby(cells).sum() / w.sum()
                assert figures[f"{name}_share"] == pytest.approx(shares.max()) == shares[figures[name]]
                for level, count in zip(distributions[name]["names"] or [], counts, strict=False):
                    if level != "(rare values)":
                        by_name = shares.rename(lambda cell: str(cell).removesuffix(".0"))
                        assert count / counts.sum() == pytest.approx(by_name.get(level, 0), abs=1e-5)
                continue
            values = numbers[name][inside]
            written = [read_values(clusters[column])[k] for column in (name, f"{name}_median")]
            expected = mean(values, w), values.repeat(w).dropna().median()
            is_moment = not pd.api.types.is_numeric_dtype(rows[name])  # written to the second
            assert written == pytest.approx(expected, rel=1e-9, abs=3e-4 if is_moment else 1e-12, nan_ok=True), name
            if distributions[name]["axis"] is None:  # yes and no, as two bars
                assert counts[1] == pytest.approx(w[values == 1].sum(), rel=1e-5)
            elif np.isnan(shown_mean) and not holds_rows:
                n_withheld += 1
            else:
                n_shown += 1
                assert shown_mean == pytest.approx(expected[0], rel=1e-6, abs=1e-9, nan_ok=True), name
        for name, *pair in re.findall(r"(?:^|; )(\w+) (-?[\d,.]+) against (-?[\d,.]+)", str(figures["evidence"])):
            for text, value in zip(pair, (mean(numbers[name][inside], w), mean(numbers[name], weights)), strict=True):
                assert float(text.replace(",", "")) == pytest.approx(value, rel=0.006, abs=1e-6)
        for name, level, share in re.findall(r"(?:^|; )(\w+) is (\w+) in (\d+)%", str(figures["evidence"])):
            cells = rows[name][inside]
            matches = cells.isna() if level == "missing" else cells.astype(str).str.removesuffix(".0") == level
            assert int(share) == pytest.approx(100 * w[matches].sum() / w.sum(), abs=0.5001)
    for name, values in numbers.items():
        if (axis := distributions[name]["axis"]) and (holds_rows or axis["mean"] is not None):
            assert axis["mean"] == pytest.approx(mean(values, weights), rel=1e-9 if holds_rows else 1e-2)
    return n_shown, n_withheld


def map_table(run, frame, way, *options):
    frame.to_csv("t.csv", index=False)
    result = run(*WAYS[way], "t.csv", "--out", "out", *options)
    assert result.status == 0, result.err
    return Path("out")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("options", [[], ["--weight", "w"], ["--label", "skewed"], ["--scale", "none"], ["--no-rows"]])
def test_figures_are_those_of_a_group_by(run, rng, unpack, way, options):
    frame = make_table(rng)
    frame = frame.assign(w=rng.integers(5, size=len(frame))) if "w" in options else frame
    n_shown, n_withheld = check_results(map_table(run, frame, way, *options), unpack, "--no-rows" not in options)
    assert n_shown >= 10 + 2 * n_withheld


@pytest.mark.parametrize("name", SEGMENTS)
@pytest.mark.parametrize(("way", "weighted"), [("map", False), ("map", True), ("stream", True), ("tree", False)])
def test_figures_of_real_tables(run, rng, unpack, data_dir, name, way, weighted):
    frame = pd.read_csv(data_dir / "segments" / f"{name}.csv.gz")
    frame = frame.assign(w=rng.integers(1, 5, len(frame))) if weighted else frame
    check_results(map_table(run, frame, way, *(["--weight", "w"] if weighted else [])), unpack)


def test_figures_of_the_flights(run, unpack, data_dir):
    assert run("map", data_dir / "tables" / "nyc_flights.parquet", "--no-rows", "--out", "out").status == 0
    assert check_results(Path("out"), unpack, holds_rows=False)[1] == 0
    data = unpack(Path("out/atlas.html").read_text(encoding="utf-8"))
    distance = next(layer for layer in data["columns"] if layer["title"] == "distance")
    assert np.nanmax(distance["values"]) > 4900  # Honolulu
    delay = next(entry for entry in data["distributions"] if entry["title"] == "arr_delay")
    assert delay["axis"]["mean"] == pytest.approx(6.90, abs=0.005)


@pytest.mark.parametrize("model", [Atlas(SOM((8, 8)), n_clusters=3), TreeAtlas(3)], ids=["map", "tree"])
def test_without_rows_a_far_group_has_its_mean_and_a_lone_value_has_none(rng, unpack, model):
    group = np.repeat([0, 1, 2], [4000, 4000, 15])
    far = np.where(group == 2, 5000, 0) + rng.normal(1000, 100, len(group))
    columns = {name: 9 * np.eye(3)[group, i] + rng.normal(size=len(group)) for i, name in enumerate("abc")}
    columns |= {"far": far, "lone": np.where(group == 1, rng.normal(size=len(group)), 0.0)}
    columns["lone"][0], columns["c"][group == 2] = 7.125, 300
    model.set_params(column_weights={"c": 3, "lone": 0.001}, transforms={"c": "none"}).fit(columns)
    data = unpack(model.to_html(rows=False))
    distributions = {entry["title"]: entry for entry in data["distributions"]}
    units = [np.unique(model.rows_["som_unit"].to_numpy()[group == k]) for k in range(3)]
    assert sum_distribution(distributions["far"], units[2])[1] == pytest.approx(far[group == 2].mean())
    assert np.isnan(sum_distribution(distributions["lone"], units[0])[1])


@pytest.mark.parametrize("command", [["map"], ["tree", "--clusters", "13"]])
def test_a_few_outliers_in_unscaled_columns_leave_every_cluster_described(run, command):
    source = Path(__file__).parent / "cases" / "wild-rows.csv"
    assert run(*command, source, "--scale", "none", "--label", "kind", "--out", "out").status == 0
    clusters = pd.read_csv("out/clusters.csv").query("size >= 100")
    assert sorted(clusters["kind"]) == ["pop1", "pop15", "pop2", "pop4", "pop8"]
    for kind, description in zip(clusters["kind"], clusters["description"], strict=True):
        high = {name for bit, name in enumerate(["CD3", "CD4", "CD8", "CD19"]) if int(kind[3:]) >> bit & 1}
        assert set(re.findall(r"(\w+) (?:[-\d,.]+ or more|from)", description)) == high


def test_a_column_keeps_its_name_beside_a_median_of_that_name(rng):
    clusters = Atlas(n_clusters=1).fit({"x": [1.0, 2, 9], "x_median": [4.0, 5, 12]}).clusters_
    assert clusters.select("x", "x_median_2", "x_median", "x_median_median").row(0) == (4, 2, 7, 5)
