from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_mutual_info_score

from somatlas import Atlas
from somatlas.estimators.clustering.consensus.communities import rerank_by_words
from somatlas.estimators.clustering.consensus.louvain import find_communities
from somatlas.estimators.clustering.consensus.neighbors import find_neighbors


@pytest.fixture(scope="module")
def dated(texts):
    """Each topic has a quarter of the year to itself."""
    days = [date(2023, 1, 1) + timedelta(92 * (i % 4) + i % 85) for i in range(240)]
    return Atlas(text="body", title="title", label="topic").fit(texts(240).with_columns(day=pl.Series(days)))


def measure_modularity(links, labels, resolution):
    degrees = links.sum(1)
    return (links - resolution * np.outer(degrees, degrees) / links.sum())[labels[:, None] == labels].sum()


@pytest.mark.parametrize("resolution", [0.5, 1, 2])
def test_communities_are_at_least_as_modular_as_the_planted_ones(rng, resolution):
    planted = rng.integers(5, size=150)
    links = np.triu(rng.random((150, 150)) < np.where(planted[:, None] == planted, 0.5, 0.03), 1) * 1.0
    links += links.T
    found = find_communities(csr_array(links), resolution)
    assert measure_modularity(links, found, resolution) >= measure_modularity(links, planted, resolution) - 1e-9


def test_neighbours_are_ranked_by_both_cosines(rng):
    points, words = rng.normal(size=(2, 60, 8)).astype("f4")
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    neighbors = find_neighbors(points, 1, 9)
    cosines = [np.take_along_axis(own @ own.T, neighbors.indices, 1) for own in (points, words)]
    order = np.argsort(-sum(own / own.std(1).mean() for own in cosines), 1)
    expected = np.take_along_axis(neighbors.indices, order, 1)
    np.testing.assert_array_equal(rerank_by_words(neighbors, csr_array(words)), expected)


@pytest.mark.parametrize(("n_topics", "size"), [(2, 20), (3, 400), (12, 15), (60, 25)])
def test_the_default_level_is_as_fine_as_the_collection(rng, n_topics, size):
    topics = np.arange(n_topics * size) % n_topics
    words = [[f"w{topic}x{word}" for word in rng.integers(30, size=12)] for topic in topics]
    atlas = Atlas().fit([" ".join([*own, *(f"common{i}" for i in rng.integers(80, size=12))]) for own in words])
    assert atlas.summary_["clusters"] == n_topics
    assert adjusted_mutual_info_score(topics, atlas.labels_) > 0.97


def test_strays_are_set_apart_in_the_fit_and_later(texts, rng):
    vectors = np.eye(64)[np.arange(412) % 4] + 0.08 * rng.normal(size=(412, 64))
    vectors[400:] = rng.normal(size=(12, 64))
    atlas = Atlas(text="body", vectors=vectors).fit(texts(412))
    assert (atlas.labels_[:400] >= 0).all()
    assert (atlas.labels_[400:] < 0).mean() > 0.7
    placed = atlas.assign(texts(50), vectors=rng.normal(size=(50, 64)))
    assert (placed["som_unit"] >= 0).all()
    assert (placed["som_cluster"] < 0).mean() > 0.7


def test_names_are_phrases(rng):
    phrases, others = ["top up", "exchange rate", "bank of England"], [f"word{i}" for i in range(40)]
    atlas = Atlas(n_clusters=3).fit([f"The {phrases[i % 3]} is {', '.join(rng.choice(others, 2))}" for i in range(90)])
    assert sorted(atlas.clusters_["name"]) == sorted(phrases)


def test_a_topic_has_typical_documents_and_a_course_over_time(dated):
    rows = dated.rows_.with_columns(period=pl.col("day").dt.truncate("1mo"))
    for k, typical in dated.clusters_.select("som_cluster", "typical").rows():
        assert len(titles := typical.split(" | ")) == 3
        assert {*titles} <= {*rows.filter(som_cluster=k)["title"]}
    expected = rows.group_by("som_cluster", "period").len().sort("som_cluster", "period")
    assert dated.timeline_.filter(pl.col("size") > 0).drop("share").rows() == expected.rows()


def test_the_page_draws_a_topic_s_course(visit, dated):
    page = visit(dated.to_html())
    page.get_by_role("button", name="Inspect").first.click()
    titles = page.eval_on_selector_all(".timeline [title]", "(bars) => bars.map((bar) => bar.title)")
    counts = np.array([int(title.split(": ")[-1].split()[0]) for title in titles])
    assert counts.sum() == dated.clusters_["size"][0]
    assert np.ptp(np.flatnonzero(counts)) < len(counts) / 3


def test_banking77_topics(data_dir):
    texts, classes = pl.read_csv(data_dir / "text" / "banking77.csv.gz").select("text", "category")
    atlas = Atlas().fit(texts)
    assert adjusted_mutual_info_score(classes, atlas.labels_) >= 0.65
    shares = atlas.clusters_["evidence"].str.extract(r" in (\d+)%").cast(int)
    assert (shares >= 50).mean() > 0.9
