import copy
import json
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone

from somatlas import SOM, Atlas, OnlineSOM, load
from somatlas.atlas.documents.facets import _as_lists
from somatlas.io.archive import ModelFileError, read_archive, write_archive
from somatlas.text import TextVectorizer, latent, tokens


def test_clusters_are_the_topics_and_are_named_by_their_words(atlas, news):
    assert atlas.summary_["label"]["score"] == 1
    assert (atlas.summary_["features"], atlas.som_.metric) == (["title", "body"], "cosine")
    for topic, description in atlas.clusters_.select("topic", "description").rows():
        own, others = (" ".join(news.filter((pl.col("topic") == topic) == same)["body"][:50]) for same in (True, False))
        assert all(word in own and word not in others for word in description.split(", "))
    assert atlas.quality_.measures["explained_variance"].value > 0.5


def test_empty_and_duplicate_documents_keep_their_rows(atlas, news):
    assert_frame_equal(atlas.rows_.select(news.columns), news)
    assert atlas.rows_["som_unit"][400:].to_list() == [atlas.rows_["som_unit"][0], -1, -1]
    assert "row 402, row 403" in atlas.notes_[-1]


def test_empty_documents_do_not_change_the_vectors_of_others(texts):
    bodies = texts(600)["body"].to_list()
    with_gaps = TextVectorizer().fit_transform([one for body in bodies for one in (body, None)])
    np.testing.assert_array_equal(with_gaps[::2], TextVectorizer().fit_transform(bodies))


def test_neighbouring_units_have_different_names(atlas):
    names = atlas.units_["name"].to_list()
    assert sum(map(bool, names)) > 0.8 * (atlas.units_["som_hits"] > 0).sum()
    assert all(
        names[i] is None or names[i] != names[j] for i, j in zip(*atlas.som_.grid_.adjacency.nonzero(), strict=True)
    )


def test_titles_and_several_columns_are_trained_on(texts):
    frame = texts(80).with_columns(more=pl.lit("Nothing particular here"), blank=pl.lit(None, pl.String))
    for options in (
        {"text": "more", "title": "title"},
        {"text": "More,Blank,Body"},
        {"text": ["blank", "body"]},
        {"title": "body"},
    ):
        assert Atlas(**options, label="topic", n_clusters=4).fit(frame).summary_["label"]["score"] > 0.7


def test_a_saved_model_places_documents_as_the_fit_did_and_holds_none(atlas, news, tmp_path):
    atlas.save(tmp_path / "m")
    model = load(tmp_path / "m")
    with pytest.warns(UserWarning, match="no text, or no word"):
        assert_frame_equal(model.assign(news), atlas.rows_, check_exact=True)
    assert_frame_equal(model.assign(news[7]), atlas.rows_[7], check_exact=True)
    assert_frame_equal(model.units_, atlas.units_)
    assert model.predict(["Sharks and whales", "zzz"]).tolist() == [atlas.labels_[3], -1]
    with pytest.warns(UserWarning, match="no column 'title'"):
        assert model.assign(pd.DataFrame({"Body": ["a late harvest"]}))["som_cluster"][0] == atlas.labels_[0]
    with pytest.raises(ValueError, match="needs text in the column 'body'"):
        model.assign(news.drop("body"))
    with pytest.raises(ValueError, match="put it in a list"):
        model.assign("a late harvest")
    with zipfile.ZipFile(tmp_path / "m") as archive:
        assert news["body"][5][:30].encode() not in archive.read("somatlas.json")
    model.save(tmp_path / "again")
    assert read_archive(tmp_path / "again")["regions"]["unit_names"] == atlas.regions_.unit_names


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["preparation"]["space"].update(kind="pickle"),
        lambda state: state["preparation"]["space"].update(axes=np.ones((3, 3))),
        lambda state: state["preparation"]["space"]["rarity"].fill(np.nan),
        lambda state: state["preparation"]["space"]["vocabulary"].update(languages=["Elvish"]),
        lambda state: state["preparation"].update(space={"kind": "vectors", "width": 10**12}),
        lambda state: state["preparation"].update(text=[]),
        lambda state: state["regions"].update(unit_names=["one"]),
        lambda state: state["regions"].update(whole=[1]),
    ],
)
def test_a_damaged_model_is_refused(atlas, tmp_path, damage):
    damage(state := copy.deepcopy(atlas._to_state()))
    write_archive(tmp_path / "m", state)
    with pytest.raises(ModelFileError):
        load(tmp_path / "m")


def test_search_finds_topics_rare_words_and_copies(atlas, news, tmp_path):
    found = atlas.search("Sharks on the reef", k=20)
    assert found["topic"].to_list() == ["sea"] * 20
    assert found["som_similarity"].is_sorted(descending=True)
    assert_frame_equal(found.select(atlas.rows_.columns), atlas.rows_[found["som_index"]])
    assert atlas.search("rareword123")["key"][0] == "doc-123"
    same = atlas.search(f"{news['title'][0]} {news['body'][0]}", k=2)
    assert (same["key"].to_list(), same["som_similarity"].round(4).to_list()) == (["doc-0", "copy"], [1, 1])
    assert atlas.search("zzz").is_empty()
    assert atlas.search("").is_empty()
    for query in (None, 3, ["shark", "reef"]):
        with pytest.raises(ValueError, match="one string, or one vector"):
            atlas.search(query)

    atlas.save(tmp_path / "m")
    assert_frame_equal(load(tmp_path / "m").search("Sharks on the reef", k=20, among=news), found)
    with pytest.raises(ValueError, match="holds no documents"):
        load(tmp_path / "m").search("shark")
    with pytest.raises(ValueError, match="Only a map of documents"):
        Atlas().fit(np.eye(5)).search("shark")


def test_one_seed_gives_one_map_whatever_the_threads(atlas, news, monkeypatch):
    for module in (tokens, latent):
        monkeypatch.setattr(module, "available_threads", lambda: 1)
    monkeypatch.setattr(tokens, "_BLOCK_BYTES", 5000)
    again = clone(atlas).set_params(som=SOM(n_threads=1)).fit(news)
    assert_frame_equal(again.rows_, atlas.rows_, check_exact=True)
    assert again.to_html().count(atlas.to_html().split("</main>")[1][:-90]) == 1
    assert_frame_equal(pickle.loads(pickle.dumps(again)).units_, atlas.units_, check_exact=True)


def test_own_vectors_replace_the_words(texts, rng, tmp_path):
    frame, halves = texts(120), np.arange(120) // 60
    vectors = 1e-30 * (np.eye(6)[halves] + 0.1 * rng.normal(size=(120, 6)))
    vectors[5] = np.nan
    given = vectors.copy()
    atlas = Atlas(text="body", vectors=vectors, n_clusters=2).fit(frame)
    np.testing.assert_array_equal(vectors, given)
    assert atlas.labels_.tolist() == np.where(np.arange(120) == 5, -1, 1 - halves).tolist()
    assert atlas.search(vectors[70], 1)["key"][0] == atlas.search("rareword70")["key"][0] == "doc-70"
    atlas.save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.vectors is None
    assert_frame_equal(model.assign(frame[:3], vectors=vectors[:3]), atlas.rows_[:3])
    with pytest.raises(ValueError, match="pass vectors with 6 numbers"):
        model.assign(frame)
    with pytest.raises(ValueError, match="2 numbers in a row, and the map was made with 6"):
        model.assign(frame, vectors=vectors[:, :2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"text": "bodyy"}, "Did you mean 'body'"),
        ({"text": "year"}, "no words to map in 'year'"),
        ({"text": "body", "label": "body"}, "is trained on"),
        ({"text": "body", "transforms": {"year": "log"}}, "transforms applies to a map of columns"),
        ({"text": "body", "som": SOM(metric="manhattan")}, "cannot be 'manhattan'"),
        ({"stop_words": "the"}, "Name their column with text"),
        ({"text": "body", "embed": "m", "vectors": "v.npy"}, "Choose one"),
        ({"text": "body", "vectors": np.ones((3, 2))}, "3 rows for 20 documents"),
        ({"text": "body", "vectors": np.ones(20)}, "a row of numbers for each"),
        ({"text": "body", "vectors": np.full((20, 2), np.inf)}, "Row 1 of vectors holds infinity"),
        ({"text": "body", "vectors": np.ones((20, 2))}, "two documents that differ"),
    ],
)
def test_a_mistake_is_named(texts, options, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        Atlas(**options).fit(texts(20))


@pytest.mark.parametrize(
    "documents",
    [
        ["cats", "dogs"],
        ["cats purr", None, "", "dogs bark", "cats purr"],
        pd.Series(["cats purr", np.nan, "dogs bark"]),
        pl.Series(["cats purr"] * 50 + ["dogs bark"]),
        np.array(["see notes.txt", "dogs bark"]),
        ["see notes.txt", "dogs bark"],
        ["cats \ud83d purr", np.nan, "dogs bark"],
    ],
)
def test_very_few_documents_make_a_map(documents):
    atlas = Atlas().fit(documents)
    assert atlas.rows_.height == len(documents)
    assert atlas.rows_["som_unit"][0] != atlas.search("dogs")["som_unit"][0]
    assert all("somatlas" in atlas.to_html(rows=rows) for rows in (True, False))


def test_other_maps_weights_groups_and_edits(texts, unpack):
    frame = texts(200)
    options = {
        "som": OnlineSOM((5, 6), wrap="cylinder"),
        "text": "body",
        "weight": "year",
        "by": "topic",
        "n_clusters": 4,
    }
    atlas = Atlas(**options).fit(frame)
    assert atlas.groups_.select("^cluster_.*$").max_horizontal().min() > 0.95
    edits = unpack(atlas.to_html())["edits"] | {
        "clusters": [{"name": "Both", "from": [0, 1]}, {"from": [2]}, {"from": [3]}]
    }
    edited = Atlas(**options, edits=edits).fit(frame)
    assert (edited.rows_["som_cluster_name"].is_not_null().to_numpy() == (atlas.labels_ < 2)).all()


def test_documents_that_fit_no_topic_are_set_apart(reuters):
    apart = reuters.labels_ < 0
    assert 0 < apart.mean() < 0.1
    assert reuters.summary_["rows_without_topic"] + reuters.summary_["unplaced_rows"] == apart.sum()
    assert (reuters.clustering_.labels_ == reuters.labels_)[~apart].all()
    assert reuters.clusters_["size"].to_list() == np.bincount(reuters.labels_[~apart]).tolist()
    np.testing.assert_array_equal(reuters.predict(reuters.rows_.select("title", "body")[:500]), reuters.labels_[:500])
    (gold,) = reuters.clusters_.filter(pl.col("name").str.starts_with("gold"))["som_cluster"]
    texts = reuters.rows_.filter(som_cluster=gold).select(pl.concat_str("title", "body", ignore_nulls=True)).to_series()
    assert texts.str.contains(r"(?i)\b(gold|mine)").mean() > 0.8


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["grain|wheat", "oil", None], ["grain", "wheat"]),
        (["grain; wheat", "wheat", "wheat; grain"], ["grain", " wheat"]),
        ([["grain", "wheat"], [], None], ["grain", "wheat"]),
        (['["grain", "wheat"]', "[]"], ["grain", "wheat"]),
        (["['grain', 'wheat']", "[]"], ["grain", "wheat"]),
        (["Paris, France", "Lyon, France", "Rome, Italy"], None),
        (["1,5", "5,1", "1,1"], None),
    ],
)
def test_cells_with_several_values(cells, first):
    lists = _as_lists(pl.Series(cells))
    assert (None if lists is None else lists.to_list()[0]) == first


def test_a_doubtful_column_does_not_stop_the_map(texts):
    atlas = Atlas(text="body").fit(texts(40).with_columns(day=pl.Series(["01/02/2024", "03/04/2024"] * 20)))
    assert "dates='day-first'" in atlas.notes_[0]


def test_a_page_without_rows_has_no_text_and_no_rare_word(texts, unpack, tmp_path):
    frame = texts(200)
    secret = frame.head(1).with_columns(title=pl.lit("Zanzibar"), body=pl.lit("Zanzibar xylophone quokka"))
    few = frame.head(9).with_columns(body="blackmail blackmail " + pl.col("body"), tags=pl.lit("embargoed"))
    atlas = Atlas(text="body", title="title").fit(pl.concat([frame, few, *[secret] * 30]))
    atlas.save(tmp_path / "m")
    assert "Zanzibar" in json.dumps(unpack(atlas.to_html())["regions"])
    for page in (atlas.to_html(rows=False), load(tmp_path / "m").to_html(rows=False)):
        assert page.count("application/octet-stream") == 1
        assert not re.search(
            "(?i)zanzibar|xylophone|quokka|blackmail|embargoed|rareword|doc-1",
            re.sub('id="data">.*?<', "", page) + json.dumps(unpack(page)),
        )
    assert "wheat" in json.dumps(unpack(atlas.to_html(rows=False))["cuts"])


def test_an_ignored_column_stays_out_of_the_page(texts, unpack):
    collection = unpack(Atlas(text="body", ignore="key,tags").fit(texts(40)).to_html())["collection"]
    assert collection["fields"] == ["title", "topic", "year"]


def test_banking77_accuracy(data_dir):
    rows = pl.read_csv(data_dir / "text" / "banking77.csv.gz")
    atlas = Atlas(SOM((40, 40)), text="text").fit(rows.filter(split="train"))
    votes = atlas.rows_.group_by("som_unit").agg(vote=pl.col("category").mode().min())
    placed = atlas.assign(rows.filter(split="test")).join(votes, on="som_unit", how="left")
    assert (placed["vote"] == placed["category"]).fill_null(False).mean() >= 0.62


@pytest.mark.parametrize(
    ("topic", "words"),
    [
        ("grain", "wheat grain"),
        ("crude", "oil crude"),
        ("earn", "net profit earnings"),
        ("money-fx", "dollar currency"),
    ],
)
def test_reuters_regions_are_named_for_their_topics(reuters, topic, words):
    tagged = reuters.rows_.filter(pl.col("topics").str.split("|").list.contains(topic))
    # The default topics are finer than the tags: "grain" is crops, farm policy and sales of wheat, in equal parts.
    largest = tagged["som_cluster"].value_counts(sort=True).head(3).rows()
    names, sizes = reuters.clusters_["name"], reuters.clusters_["size"]
    assert any({*names[k].split()} & {*words.split()} and count > sizes[k] / 2 for k, count in largest)


@pytest.mark.parametrize("init", ["pca", "sample"])
def test_empty_documents_do_not_change_the_map(texts, init):
    bodies = texts(200)["body"].to_list()
    clean, padded = (Atlas(SOM(init=init)).fit(own) for own in (bodies, [""] * 150 + bodies + ["And of the."] * 9))
    np.testing.assert_allclose(padded.som_.codebook_, clean.som_.codebook_, atol=1e-4)
    np.testing.assert_array_equal(padded.labels_[150:-9], clean.labels_)
    assert padded.clusters_.columns == clean.clusters_.columns
