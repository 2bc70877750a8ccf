from pathlib import Path

import numpy as np
import polars as pl
import pytest

from somatlas import Atlas, load
from somatlas.text.cleaning import TextCleaner

CASES = Path(__file__).parent / "cases"
FOOTERS = ["Think of the forests before printing. Unsubscribe at any time.", "Sent from my phone", ""]


def clean(texts):
    texts = pl.Series(texts)
    return TextCleaner.learn([texts]).clean(texts).str.strip_chars().to_list()


@pytest.mark.parametrize("name", ["html", "footers", "symbols"])
def test_the_clusters_are_the_topics(name, tmp_path):
    atlas = Atlas(text="text", label="topic", n_clusters=4).fit(CASES / f"texts-{name}.csv")
    assert (atlas.summary_["label"]["score"], atlas.labels_.min()) == (1, 0)
    if name == "symbols":
        assert atlas.clusters_["description"].str.split(", ").list.first().to_list() == [*atlas.clusters_["topic"]]
    atlas.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict(CASES / f"texts-{name}.csv"), atlas.labels_)


@pytest.mark.parametrize(
    "rest",
    [
        "\n\nOn Monday, Ann wrote:\n> The oil price\n>\n>> rose",
        "\n\nOn 5 March 2024, Ann <ann@example.org>\nwrote:\n> The oil price",
        "\nAm 05.03.2024 schrieb Ann:\n\n> Der Preis",
        "\n\nOn 5 March, Ann wrote:\nThe oil price",
        "\n-----Original Message-----\nThe oil price",
        "\r\n\r\nFrom: Ann\r\nSent: Monday\r\n\r\nThe oil price",
        "\n-- \nAnn, head of oil",
        "<!-- oil --><style>p {}</style>",
    ],
)
def test_quoted_replies_signatures_and_comments_do_not_count(rest):
    assert clean([f"A late harvest{rest}"]) == ["A late harvest"]


@pytest.mark.parametrize(
    "text", ["> Only a quotation\n> and no more", "Call it so:\n>>> run()", "Ages\n>50 years", "If a<b -- or <IBM>"]
)
def test_other_text_stays(text):
    assert clean([text]) == [text]


@pytest.mark.parametrize("joint", ["\n\n", " "])
def test_footers_that_many_texts_repeat_do_not_count(texts, joint):
    bodies = texts(60)["body"].to_list()
    with_footers = [f"{body}{joint}{FOOTERS[i % 3]}" for i, body in enumerate(bodies)]
    assert clean([*with_footers, FOOTERS[1]]) == [*bodies, FOOTERS[1]]


def test_copies_and_stock_sentences_are_no_footers(texts, rng):
    stock = texts(8)["body"].to_list()
    tickets = [f"Hello {i}.\n{stock[i % 8]}" for i in range(80)]
    reports = [
        f"This is report {i} of the year. " + " ".join(rng.choice(stock, 2)) + f" Filed under {i}a" for i in range(80)
    ]
    for collection in (tickets, reports, [f"{stock[0]}\n{stock[1]}"] * 30):
        assert clean(collection) == collection
