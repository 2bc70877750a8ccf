"""Rows that are not in memory give the map and the answers that they would give in memory."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from somatlas import SOM, OnlineSOM, SOMClassifier, SOMClustering
from somatlas._core.data.engines import choice, stream
from somatlas.estimators.clustering import estimator

NAMES = list("abcde")
CUTS = (0, 1, 3000, 0, 4999, 7, 3993, 0)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = make_blobs(sum(CUTS), 5, centers=4, random_state=1, shuffle=False)[0]
    rows[rng.random(rows.shape) < 0.05] = np.nan
    rows[17] = np.nan
    return rows


@pytest.fixture(scope="module")
def weights(rows):
    return np.random.default_rng(1).exponential(1e5, len(rows)) * (np.arange(len(rows)) > 3500)


@pytest.fixture(params=["array", "columns apart", "frame", "npy", "parquet", "folder", "query"])
def serve(request, tmp_path, monkeypatch):
    """Makes an input of each kind. Returns it, and the same rows in memory."""
    monkeypatch.setattr(choice, "_MOST_MAPPED_ROWS", 0)
    monkeypatch.setattr(stream, "_CHUNK_VALUES", 3000)

    def served(rows):
        kind, frame = request.param, pl.DataFrame(rows, NAMES, nan_to_null=True)
        if kind in ("array", "columns apart"):
            return da.from_array(rows, (CUTS, (5,) if kind == "array" else (2, 3))), rows
        if kind == "npy":
            np.save(tmp_path / "rows.npy", np.asfortranarray(rows))
            return tmp_path / "rows.npy", rows
        if kind == "frame":
            return dd.from_pandas(frame.to_pandas(), npartitions=3), frame
        if kind == "query":
            return frame.with_columns(other=pl.lit("x")).lazy().select(NAMES), frame
        for number, part in enumerate(frame.iter_slices(1000 if kind == "folder" else len(rows))):
            part.write_parquet(tmp_path / f"part.{number}.parquet")
        return str(tmp_path if kind == "folder" else tmp_path / "part.0.parquet"), frame

    return served


@pytest.mark.parametrize("weighted", [False, True])
def test_a_pass_and_a_whole_fit_equal_those_in_memory(serve, rows, weights, weighted, rng):
    (given, whole), weights = serve(rows), weights if weighted else None
    for params in ({"init": rng.normal(size=(6, 7, 5)), "n_epochs": 1}, {"random_state": 3}):
        ours, plain = (SOM(**params).fit(X, sample_weight=weights) for X in (given, whole))
        assert_allclose(ours.codebook_, plain.codebook_, rtol=1e-9, atol=1e-9)
        for key in ("rows", "sigma", "quantization_error"):
            assert_allclose(*([record[key] for record in som.history_] for som in (ours, plain)))
        assert not hasattr(ours, "labels_")
        assert list(getattr(ours, "feature_names_in_", [])) == list(getattr(plain, "feature_names_in_", []))


def test_every_query_equals_that_in_memory(serve, rows, weights):
    given, whole = serve(rows.astype(np.float32))
    som = SOM((5, 6), random_state=0).fit(whole)
    for name in ("predict", "transform", "score_samples", "impute", "distances", "locate", "kneighbors"):
        ours, plain = (getattr(som, name)(X) for X in (given, whole))
        for one, other in zip(*(x if isinstance(x, tuple) else [x] for x in (ours, plain)), strict=True):
            assert isinstance(one, da.Array) == isinstance(given, da.Array | dd.DataFrame)
            assert one.dtype == other.dtype
            assert_array_equal(np.asarray(one), other)
    for name in ("quantization_error", "topographic_error", "hits"):
        for used in (None, weights, 2):
            assert_allclose(*(getattr(som, name)(X, sample_weight=used) for X in (given, whole)), rtol=1e-10)
    assert som.hits(given).dtype.kind == "i"


@pytest.mark.parametrize("most", [2**20, 2000])
def test_clusters(serve, rows, most, monkeypatch):
    monkeypatch.setattr(estimator, "_SAMPLED_ROWS", most)
    given, whole = serve(rows)
    ours, plain = (SOMClustering(SOM((8, 8)), n_clusters=4, random_state=0).fit(X) for X in (given, whole))
    labels = np.asarray(ours.predict(given))
    assert not hasattr(ours, "labels_")
    assert adjusted_rand_score(labels, plain.labels_) > (0.99 if most < len(rows) else 1 - 1e-12)
    assert_array_equal(np.asarray(ours.membership(given)), ours.membership(whole))
    assert (np.diff(np.bincount(labels[labels >= 0])) <= 0).all()
    assert_allclose(ours.cluster_centers_, [np.nanmean(rows[labels == k], 0) for k in range(4)], atol=0.05)


@pytest.mark.parametrize("params", [{"metric": "mahalanobis"}, {"metric": "cosine"}, {"tol": 0.01}, {"init": "sample"}])
def test_other_parameters(rows, params):
    rows = np.nan_to_num(rows)
    ours, plain = (SOM((5, 5), random_state=0, **params).fit(X) for X in (da.from_array(rows, (CUTS, 5)), rows))
    assert_allclose(ours.codebook_, plain.codebook_, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("shape", [(40, 3), (3000, 130), (2000, 2, 3)])
def test_few_rows_wide_ones_and_matrices(rng, shape):
    rows = rng.integers(0, 256, shape, np.uint8)
    ours, plain = (SOM(random_state=0).fit(X) for X in (da.from_array(rows, (700, *shape[1:])), rows))
    assert ours.quantization_error(rows) == pytest.approx(plain.quantization_error(rows), rel=1e-3)


def test_lazy_weights_and_nullable_columns(rows, weights):
    frame = pd.DataFrame(rows.round(), columns=NAMES).astype("Int64").assign(w=weights)
    lazy = dd.from_pandas(frame, npartitions=4)
    ours = SOM((4, 4), random_state=0).fit(lazy[NAMES], sample_weight=lazy["w"])
    plain = SOM((4, 4), random_state=0).fit(rows.round(), sample_weight=weights)
    assert_allclose(ours.codebook_, plain.codebook_, rtol=1e-9)
    assert_array_equal(lazy.assign(unit=ours.predict(lazy[NAMES])).compute()["unit"], plain.labels_)


SHUFFLES = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(pd.DataFrame({"key": range(50)}), npartitions=8)),
    "by name": lambda frame: frame.shuffle("a", shuffle_method="disk").sort_values("key", shuffle_method="disk"),
}


@pytest.mark.parametrize("name", SHUFFLES)
def test_a_shuffled_frame_gives_one_map_and_keeps_its_weights(rng, name):
    frame = pd.DataFrame({"a": rng.random(2000), "b": rng.random(2000), "key": rng.integers(50, size=2000)})
    frame["w"] = frame["a"] < 0.5
    shuffled = SHUFFLES[name](dd.from_pandas(frame, npartitions=8))
    first, second = (
        SOM((4, 4), init="sample", random_state=0).fit(shuffled[["a", "b"]], sample_weight=shuffled["w"])
        for _ in range(2)
    )
    assert_array_equal(first.codebook_, second.codebook_)
    assert first.codebook_[:, 0].max() < 0.5


def test_lazy_answers_read_nothing_and_keep_to_the_map_as_it_was(rows):
    reads = []
    lazy = da.from_array(rows, (CUTS, 5)).map_blocks(lambda chunk: reads.append(1) or chunk, meta=rows[:0])
    som = SOM((4, 4), random_state=0).fit(rows)
    units, before = som.predict(lazy), som.labels_
    som.set_params(shape=(2, 2)).fit(rows)
    assert not reads
    assert_array_equal(units[1:3001].compute(), before[1:3001])
    assert len(reads) < len(CUTS)


def test_a_fit_on_chunks_forgets_the_labels_of_an_earlier_one(rows):
    lazy, som = da.from_array(rows, 5000), SOM((4, 4), random_state=0).fit(rows)
    before = som.labels_
    assert_array_equal(som.fit_predict(lazy).compute(), before)
    with pytest.raises(ValueError, match=r"hits\(X\)"):
        som.hits()


def test_estimators_that_need_every_row_read_them_in(rows):
    rows, classes, lazy = rows[::10], np.arange(1200) // 300, da.from_array(rows[::10], 500)
    assert_array_equal(*(OnlineSOM((3, 3), n_epochs=2, random_state=0).fit(X).codebook_ for X in (rows, lazy)))
    weights = np.arange(1200) % 3
    ours, plain = (SOMClassifier(random_state=0).fit(X, classes, weights).predict_proba(X) for X in (lazy, rows))
    assert_allclose(ours, plain)


def test_a_stream_keeps_nothing_for_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_MOST_MAPPED_ROWS", 0)
    monkeypatch.setattr(stream, "_CHUNK_VALUES", 2**14)
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((4_000_000, 1), np.float32))
    som = SOM((1, 20), random_state=0).fit(tmp_path / "rows.npy")  # compiles
    tracemalloc.start()
    som.fit(tmp_path / "rows.npy").quantization_error(tmp_path / "rows.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 4_000_000


def test_a_checkpoint_knows_other_rows(serve, rows, tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("fit") / "progress"
    monkeypatch.setattr("somatlas.estimators.checkpoint.Checkpoint.remove", lambda self: None)
    som = SOM((3, 3), n_epochs=1, checkpoint=path).fit(serve(rows)[0])
    with pytest.raises(ValueError, match="differs in the rows"):
        som.fit(serve(rows[np.r_[0, 2, 1, 3 : len(rows)]])[0])


def test_infinity_is_named(serve, rows):
    som, spoiled = SOM((3, 3)).fit(serve(rows)[1]), rows.copy()
    spoiled[9000, 2] = np.inf
    given = serve(spoiled)[0]
    for call in (som.fit, som.quantization_error, lambda X: np.asarray(som.predict(X))):
        with pytest.raises(ValueError, match=r"Column (2|'c') contains infinity"):
            call(given)


@pytest.mark.parametrize(
    ("weights", "message"), [(np.ones(3), "12,000 numbers"), (-1, "not negative"), (np.nan, "finite"), (0, "zero")]
)
def test_bad_weights(serve, rows, weights, message):
    with pytest.raises(ValueError, match=message):
        SOM((3, 3)).fit(serve(rows)[0], sample_weight=weights)


@pytest.mark.parametrize(
    "read", [str, pl.scan_parquet, pl.read_parquet, dd.read_parquet, lambda path: dd.read_parquet(path, index=False)]
)
@pytest.mark.parametrize("write", [lambda frame: frame, dd.from_pandas])
def test_an_index_that_was_stored_is_no_feature(rng, tmp_path, write, read):
    frame = pd.DataFrame(rng.normal(size=(50, 2)), np.arange(50) ** 3, ["a", "b"])
    write(frame).to_parquet(tmp_path / "rows.parquet")
    X, plain = read(tmp_path / "rows.parquet"), SOM((2, 2), random_state=0).fit(frame)
    som = SOM((2, 2), random_state=0).fit(X)
    assert som.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(som.predict(X), plain.labels_)


def test_a_folder_s_named_index_is_left_out_and_its_parts_may_mix_integers_and_floats(tmp_path):
    for part, values in enumerate([[1, 2], [0.5, 7.5]]):
        pd.DataFrame({"a": values}, pd.Index([900, 500], name="id")).to_parquet(tmp_path / f"part.{part}.parquet")
    assert_array_equal(SOM((1, 1)).fit(tmp_path).codebook_, [[2.75]])


def test_the_deleted_rows_of_a_delta_table_are_left_out(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    pl.DataFrame({"a": [1.0, 2.0, 900.0]}).write_delta(tmp_path / "table")
    deltalake.DeltaTable(tmp_path / "table").delete("a > 100")
    som = SOM((1, 1)).fit(tmp_path / "table")
    assert_array_equal(som.codebook_, [[1.5]])
    assert len(som.predict(tmp_path / "table")) == 2


def test_a_map_that_was_trained_on_an_index_keeps_it(tmp_path):
    som = SOM.from_codebook([[0, 0], [0, 9]], (1, 2))
    som.feature_names_in_ = np.array(["a", "__index_level_0__"], object)
    pd.DataFrame({"a": [0, 0, 0]}, [1, 8, 2]).to_parquet(path := tmp_path / "rows.parquet")
    for X in (path, pl.scan_parquet(path)):
        assert som.predict(X).tolist() == [0, 1, 0]


def test_bad_inputs(tmp_path):
    words = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    for X, message in [
        (dd.from_pandas(words), "Column 'b' holds"),
        (pl.from_pandas(words).lazy(), "Column 'b' holds"),
        (dd.from_pandas(words)["a"], "not a Series"),
        (da.zeros(5), "real matrix"),
        (da.zeros((0, 3)), "must have rows"),
        (tmp_path / "empty", r"without \.parquet files"),
        (tmp_path / "cut.parquet", "damaged Parquet file"),
        (tmp_path / "table.csv", "Atlas reads other tables"),
    ]:
        with pytest.raises(ValueError, match=message):
            SOM().fit(X)
    with pytest.raises(ValueError, match="needs rows in memory"):
        SOM(metric="learned").fit(da.zeros((9, 3)), np.arange(9) % 2)
    with pytest.raises(ValueError, match="expecting 2 features"):
        SOM().fit(np.eye(2)).predict(da.zeros((9, 3)))


def test_rows_that_change_between_passes():
    counts = iter([1000, 1000, 900])
    query = pl.defer(lambda: pl.DataFrame({"a": np.arange(float(next(counts)))}), schema={"a": pl.Float64})
    with pytest.raises(ValueError, match="changed while they were read"):
        SOM((2, 2)).fit(query)
