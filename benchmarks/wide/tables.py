"""`Atlas` on tables, the commands `map` and `assign` in a warm process, and the readers and writers."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import somatlas.io
from somatlas import SOM, Atlas, load
from somatlas.cli import main
from somatlas.io.read import read_table
from wide import Against, Growth


def table(n_rows, n_numbers, n_categories=0, n_levels=6, missing=0.0):
    """Rows in five groups. Every third number has a long tail."""
    rng = np.random.default_rng(n_rows + n_numbers)
    group = rng.integers(5, size=n_rows)
    values = 2 * rng.normal(size=(5, n_numbers))[group] + rng.normal(size=(n_rows, n_numbers))
    values[:, 2::3] = np.exp(values[:, 2::3])
    values[rng.random(values.shape) < missing] = np.nan
    levels = pl.Series([f"kind {i}" for i in range(n_levels)])
    kinds = {f"k{j}": levels[(group + rng.poisson(n_levels / 6, n_rows)) % n_levels] for j in range(n_categories)}
    return pl.DataFrame(values.round(4), [f"x{j}" for j in range(n_numbers)], nan_to_null=True).with_columns(**kinds)


def pipeline(frame, atlas):
    """What a user of scikit-learn would write to scale and encode rows, and find the nearest of the same units."""
    kinds = [name for name in frame.columns if name.startswith("k")]
    steps = OneHotEncoder(sparse_output=False, handle_unknown="ignore"), kinds
    scaler = make_column_transformer(steps, remainder=StandardScaler()) if kinds else StandardScaler()
    units = atlas.som_.codebook_.astype(float)
    return make_pipeline(scaler, KMeans(len(units), init=units, n_init=1, max_iter=1)).fit(frame)


def command(*words):
    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        try:
            main([*map(str, words)])
        except SystemExit as end:
            if end.code:
                raise RuntimeError(said.getvalue()) from end


def calls():
    with tempfile.TemporaryDirectory() as folder:
        yield from assigning()
        yield from fitting(Path(folder))
        yield from files(Path(folder))
        yield from exchange(Path(folder))


def assigning():
    for name, frame in [("11", table(20_000, 8, 3)), ("5,000", table(300, 5000))]:
        atlas = Atlas().fit(frame)
        for library, rows in [("Polars", frame), ("pandas", frame.to_pandas())]:
            peer = pipeline(rows, atlas)
            for own in (rows[:1], rows):
                label = f"assign {len(own):,} x {name}, {library}"
                yield Against(label, partial(atlas.assign, own), "scikit-learn", partial(peer.predict, own))


def fitting(folder):
    """The floor of a fit is that of its map, and the floor of a page is the table as CSV."""
    days = pl.date(2020, 1, 1) + pl.duration(days=pl.int_range(pl.len()) * 7919 % 1500)
    for name, frame, shape in [
        ("300 x 11", table(300, 8, 3), None),
        ("20,000 x 11, 30% missing", table(20_000, 8, 3, missing=0.3), None),
        ("20,000 x 1", table(20_000, 1), None),
        ("300 x 5,000", table(300, 5000), None),
        ("10,000, 900 categories", table(10_000, 3, 1, 900), None),
        ("20,000, dates as text", table(20_000, 3).with_columns(day=days.dt.to_string("%d %b %Y")), None),
        ("20,000 on 2x2000", table(20_000, 8), (2, 2000)),
        ("20,000 on 300x300", table(20_000, 8), (300, 300)),
    ]:
        atlas = Atlas(SOM(shape)).fit(frame)
        features, model = atlas.encoder_.apply(atlas._read_rows(frame))[0], folder / "model"
        yield Against(f"fit {name}", partial(atlas.fit, frame), "SOM.fit", partial(SOM(shape).fit, features), False)
        yield Against(f"to_html {name}", atlas.to_html, "write_csv", atlas.rows_.write_csv, False)
        if shape == (300, 300) or frame.width > 11:
            ours, floor = (partial(_round_trip, own, model) for own in (atlas, atlas.som_))
            yield Against(f"save and load {name}", ours, "its map's", floor, False)
    for name, small, large in [
        ("rows", table(10_000, 8, 3), table(100_000, 8, 3)),
        ("columns", table(300, 90, 10), table(300, 900, 100)),
    ]:
        yield Growth(f"Atlas fit and page, {name}", *(partial(_fit_and_page, own) for own in (small, large)))


def files(folder):
    for name, frame in [("50,000 x 11", table(50_000, 8, 3)), ("200 x 1,000", table(200, 1000))]:
        frame.write_csv(path := folder / "rows.csv")
        yield Against(f"read_table CSV {name}", partial(read_table, path), "Polars", partial(pl.read_csv, path), False)
        rewrite = partial(lambda path: pl.read_csv(path).write_csv(folder / "copy.csv"), path)
        command("map", path, "--out", folder / "map")
        for words in (("map", path, "--out", folder / "map"), ("assign", folder / "map", path, "--out", folder / "a")):
            yield Against(f"somatlas {words[0]} {name}", partial(command, *words), "rewriting it", rewrite, False)
    paths = [folder / f"{n_columns}.csv" for n_columns in (500, 5000)]
    for path in paths:  # too many cells for the page, so the rows go beside it
        table(2000, int(path.stem)).write_csv(path)
    yield Growth(
        "somatlas map, columns", *(partial(command, "map", path, "--out", path.with_suffix("")) for path in paths)
    )
    frame = table(10_000, 8, 3)
    paths = [folder / f"part-{number}.csv" for number in range(200)]
    for path, part in zip(paths, frame.iter_slices(50), strict=True):
        part.write_csv(path)

    yield Against(
        "read_table, 200 files",
        partial(read_table, paths),
        "Polars",
        partial(pl.read_csv, folder / "part-*.csv"),
        False,
    )
    for kind, write, read in [
        ("parquet", frame.write_parquet, pl.read_parquet),
        ("jsonl", frame.write_ndjson, pl.read_ndjson),
        ("xlsx", frame.write_excel, pl.read_excel),
    ]:
        write(path := folder / f"rows.{kind}")
        yield Against(f"read_table {kind} 10,000 x 11", partial(read_table, path), "Polars", partial(read, path), False)


def exchange(folder):
    """Somoclu's format is plain numbers, which NumPy and pandas read and write too. The others add a header."""
    for shape, kinds in [((50_000, 10), ["somoclu", "lrn"]), ((100, 5000), ["dat"])]:
        values, path = np.random.default_rng(0).normal(size=shape).round(6), folder / "rows.txt"
        np.savetxt(path, values, "%.6f")
        for kind in kinds:
            size, own = f"{shape[0]:,} x {shape[1]:,}", folder / f"rows.{kind}"
            write = partial(getattr(somatlas.io, f"write_{kind}"), own, values, force=True)
            write()
            yield Against(f"write_{kind} {size}", write, "savetxt", partial(np.savetxt, path, values, "%.6f"))
            read = partial(getattr(somatlas.io, f"read_{kind}"), own)
            peers = {"loadtxt": partial(np.loadtxt, path), "pandas": partial(pd.read_csv, path, sep=" ", header=None)}
            name = "pandas" if shape[1] < 100 else "loadtxt"
            yield Against(f"read_{kind} {size}", read, name, peers[name])


def _round_trip(model, path):
    model.save(path)
    load(path)


def _fit_and_page(frame):
    Atlas().fit(frame).to_html()
