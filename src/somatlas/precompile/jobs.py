"""Small jobs on made-up data that call the kernels as real ones do. What none of them calls is compiled on first use.

Every process that runs this module takes the jobs that no other has begun.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from somatlas import SOM, SOMClustering, cli


def _make_rows(n_rows: int, n_features: int, dtype: type = np.float64) -> np.ndarray:
    """Return five groups that lie near a space of at most eight dimensions."""
    rng = np.random.default_rng(0)
    latent = 3 * rng.normal(size=(5, 8))[np.arange(n_rows) % 5] + rng.normal(size=(n_rows, 8))
    return (latent @ rng.normal(size=(8, n_features)) + 0.1 * rng.normal(size=(n_rows, n_features))).astype(dtype)


def _write_table(path: Path, rows: np.ndarray, **columns: np.ndarray) -> Path:
    pl.from_numpy(rows).with_columns(pl.Series(name, values) for name, values in columns.items()).write_csv(path)
    return path


def _run_command(*arguments: object) -> None:
    try:
        cli.main([str(argument) for argument in arguments])
    except SystemExit as ended:
        if ended.code:
            raise


def fit_maps(dtype: type, _: Path) -> None:
    for n_rows, n_features in [(150, 4), (30_000, 10), (4000, 300)]:
        rows = _make_rows(n_rows, n_features, dtype)
        som = SOM(random_state=0).fit(rows)
        for given in (rows, rows[:1]):
            for query in (som.predict, som.transform, som.distances, som.quantization_error, som.topographic_error):
                query(given)
        som.u_matrix()
        SOMClustering(random_state=0).fit(rows)


def use_other_metrics(_: Path) -> None:
    rows = _make_rows(4000, 10)
    for metric in ("cosine", "manhattan"):
        SOM(metric=metric, random_state=0).fit(rows).distances(rows)


def map_tables(folder: Path) -> None:
    for n_rows in (300, 30_000):
        whole = _make_rows(n_rows, 6)
        with_gaps = np.where(np.random.default_rng(0).random(whole.shape) < 0.02, np.nan, whole)
        one_cloud = np.random.default_rng(0).random(whole.shape)
        for rows in (whole, with_gaps, one_cloud):
            table = _write_table(folder / "table.csv", rows, kind=np.array(list("abcde"))[np.arange(n_rows) % 5])
            _run_command("map", table, "--out", folder / "map")
        _run_command("assign", folder / "map", table, "--out", folder / f"{n_rows}.csv")


def map_documents(folder: Path) -> None:
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("bdfgklmnprtaeiou"), 7)) for _ in range(400)]).reshape(4, -1)
    for n_texts in (200, 4000):
        texts = [" ".join(rng.choice(words[index % 4], 30)) + "." for index in range(n_texts)]
        table = folder / f"{n_texts}.csv"
        pl.DataFrame({"text": texts, "kind": list("abcd") * (n_texts // 4)}).write_csv(table)
        _run_command("map", table, "--text", "text", "--out", folder / "map")
    _run_command("study", folder / "200.csv", "--text", "text", "--label", "kind", "--out", folder / "study")


def apply_methods(folder: Path) -> None:
    rows = _make_rows(300, 4)
    rows[0, 0] = np.nan
    _run_command("tree", _write_table(folder / "table.csv", rows), "--clusters", 5, "--out", folder / "tree")
    places = pl.DataFrame(45 + _make_rows(300, 2) / 10, ["latitude", "longitude"], orient="row")
    places.write_csv(folder / "demand.csv")
    places[:10].write_csv(folder / "sites.csv")
    for options in ([], ["--add", 2, "--candidates", folder / "demand.csv"]):
        _run_command("relocate", folder / "sites.csv", folder / "demand.csv", *options, "--out", folder / "plan")
    series = _write_table(folder / "series.csv", np.random.default_rng(0).normal(size=(200, 1)).cumsum(0))
    _run_command("forecast", series, "--out", folder / "forecast")


JOBS: list[Callable[[Path], None]] = [
    partial(fit_maps, np.float64),
    map_tables,
    map_documents,
    apply_methods,
    partial(fit_maps, np.float32),
    use_other_metrics,
]

if __name__ == "__main__":
    for number, job in enumerate(JOBS):
        folder = Path(sys.argv[1], str(number))
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        job(folder)
