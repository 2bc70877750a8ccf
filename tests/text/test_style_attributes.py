# ruff: noqa: RUF001
"""The twelve attributes, against their worked example and a count in plain Python."""

import re
import string
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from somatlas import SOM, SOMClassifier
from somatlas.text import StyleAttributes
from somatlas.text.style import counts as style_counts
from somatlas.text.style.words import LISTS, default_words

WORKED = "I love you!! Why think... no?"
OWN = {"positive": {"love"}, "negative": {"no"}, "emotion": {"love"}, "reason": {"why", "think"}}


def plain_counts(text):
    words = re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", text.lower().replace("\u2019", "'"))
    heads = [re.sub(r"'(m|re|s|ve|d|ll)$", "", word) for word in words]
    marks = [sum(letter in string.punctuation for letter in text), text.count("?"), text.count("!")]
    listed = [sum(word in default_words(name) for word in (heads if "_" in name else words)) for name in LISTS]
    return [[len(words), len(text), *marks, len(re.findall(r"\.{2,}", text))], listed]


def test_the_worked_text():
    assert_array_equal(StyleAttributes(**OWN).fit_transform([WORKED]), [[[6, 29, 6, 1, 2, 1], [1, 1, 1, 1, 1, 2]]])
    rates = StyleAttributes(**OWN, per_word=True, flatten=True).transform([WORKED])
    assert_allclose(rates, [[6, *np.array([29, 6, 1, 2, 1, 1, 1, 1, 1, 1, 2]) / 6]])


def test_it_equals_a_count_in_plain_python(rng, monkeypatch):
    words = ["I", "I'm", "I\u2019VE", "they're", "'You'", "hated", "Worrying", "because", "naïve", "Москва", "can't"]
    pieces = [*words, "42", "a_b", "good", "..", *"?!.    \n—"]
    texts = [f"x{''.join(rng.choice(pieces, rng.integers(30)))}y" for _ in range(300)] + ["?!", "12"]
    monkeypatch.setattr("somatlas.text.tokens._BLOCK_BYTES", 999)
    assert_array_equal(StyleAttributes().transform(texts), list(map(plain_counts, texts)))


def test_words_with_marks_and_a_list_of_any_size_are_counted_as_a_pattern_finds_them(rng):
    pieces = [*"abBİΣσ猫क\u093f\u0301''\u2019🙂𐐀 .1", "\U0010ffff"]
    texts = ["".join(rng.choice(pieces, rng.integers(1, 9))) for _ in range(3000)]
    cleaned = StyleAttributes().clean(texts).str.to_lowercase().str.replace_all("\u2019", "'")
    words = cleaned.str.extract_all(style_counts._WORD).to_list()
    listed = {word for own in words[::2] for word in own if unicodedata.is_normalized("NFC", word)}
    counts = StyleAttributes(reason=listed, on_empty="zeros", flatten=True).fit_transform(texts)
    assert_array_equal(counts[:, [0, 11]], [[len(own), sum(word in listed for word in own)] for own in words])


@pytest.mark.parametrize("mask", [None, ["cat", "new york", "c++", "a-u:"], ["café", "\u017f"]])
def test_a_text_is_cleaned_alone_as_it_is_among_many(rng, mask):
    names = [
        "INTJ",
        "xnfp",
        "\u0131ntj",
        "Cat",
        "CAFÉ",
        "new",
        "york",
        "c++",
        "a-u:",
        "www.",
        "HTTP://",
        "'s",
        "\u2019S",
    ]
    pieces = [*names, *"sSé1_-'.\0\u0301\u212b\t\n\r\x1c\x85\xa0\u2003\u200b", *" " * 9, "|||"]
    texts = [None, *("".join(rng.choice(np.array(pieces, object), rng.integers(7))) for _ in range(1500))]
    attributes = StyleAttributes(mask=mask)
    assert [attributes.clean([text])[0] for text in texts] == attributes.clean(texts).to_list()


def test_a_list_that_is_changed_in_place_counts_anew():
    attributes = StyleAttributes(positive=["good"])
    assert attributes.transform(["good fine"])[0, 1, 0] == 1
    attributes.positive.append("fine")
    assert attributes.transform(["good fine"])[0, 1, 0] == 2


def test_the_lists_have_inflections_and_the_supplement():
    assert {"worries", "worried", "worrying", "hoping", "regretted", "fears", "happy"} <= default_words("emotion")
    assert {"thinks", "thought", "planned", "inferring", "considered", "therefore", "why"} <= default_words("reason")
    assert not {"like", "still", "hopping", "the"} & (default_words("emotion") | default_words("reason"))
    assert "love" in default_words("positive") - default_words("negative")


@pytest.mark.parametrize(
    ("text", "params", "left"),
    [
        ("see https://example.org/a?b=1!! or WWW.example.org now", {}, "see or now"),
        ("'one|||two http://example.org|||three'", {}, "one two three"),
        ("INTJs, an intp's xNTP and painters", {}, ", an and painters"),
        ("INFPness, MrINFJ's enfj19 of commitmentphobes", {}, ", of commitmentphobes"),
        ("New\nYork, card-arrivals, York", {"mask": ["new york", "card_arrival"]}, ", , York"),
        ("cafe\u0301\r\nnoir", {}, "café\nnoir"),
        ("an INTJ", {"mask_types": False}, "an INTJ"),
        ("a|||b", {"separator": None}, "a|||b"),
        ("a" * 195 + "...|||well...", {}, "a" * 195 + " well..."),
        ("a" * 195 + "...", {}, "a" * 195 + "..."),
        ("Cats, a cat's CAFÉ, cafés; catch décat", {"mask": ["cat", "café"]}, ", a , ; catch décat"),
        ("c++ (a) 我喜欢猫咪", {"mask": ["C++", "(a)", "猫"]}, "我喜欢 咪"),
    ],
)
def test_cleaning(text, params, left):
    assert StyleAttributes(**params).clean([text]).to_list() == [left]


def test_scaling_is_by_the_training_texts():
    attributes = StyleAttributes(scale=True)
    with pytest.raises(NotFittedError):
        attributes.transform(["a"])
    scaled = attributes.fit_transform(["a", "a b c"])
    assert_array_equal(scaled[:, 0], [[0] * 6, [1, 1, 0, 0, 0, 0]])
    assert_array_equal(attributes.transform(["a b c d e?"])[0, 0], [2, 2.25, 0, 0, 0, 0])


def test_empty_texts():
    texts = ["fine", " ", None, "http://example.org INFP", np.nan]
    with pytest.raises(ValueError, match=r"4 empty texts, at index 1, 2, 3"):
        StyleAttributes().transform(texts)
    assert not StyleAttributes(on_empty="zeros").transform(texts)[1:].any()
    assert_array_equal(
        np.isnan(StyleAttributes(on_empty="nan", scale=True).fit_transform(texts)).mean((1, 2)), [0, 1, 1, 1, 1]
    )


def test_any_column_of_texts_will_do():
    texts = ["One \ud800 more", WORKED]
    truth = StyleAttributes().transform(["One ? more", WORKED])
    for given in (tuple(texts), iter(texts), np.array(texts), pd.DataFrame({"a": texts}, dtype=object)):
        assert_array_equal(StyleAttributes().transform(given), truth)
    assert_array_equal(StyleAttributes().transform(pl.Series([WORKED], dtype=pl.Categorical)), truth[1:])


@pytest.mark.parametrize(
    ("given", "params", "message"),
    [
        ("text", {}, r"Pass \[text\]"),
        ({"posts": ["a"]}, {}, "not a single dict"),
        (["a"], {"mask": [f"word{n}" for n in range(9999)]}, "the limit is 20,000"),
        ([], {}, "no texts"),
        (["a", 3], {}, "index 1 is of type int"),
        (np.array([["a", "b"]]), {}, "one column"),
        (np.array("text"), {}, "one column"),
        (["a"], {"positive": "love"}, "positive must be a collection of words"),
        (["a"], {"positive": ["love", ["hope"]]}, "positive must be a collection of words"),
        (["a"], {"mask": [3]}, "mask must be a collection of words"),
        (["a"], {"on_empty": "drop"}, "on_empty must be one of"),
    ],
)
def test_mistakes_are_named(given, params, message):
    with pytest.raises(ValueError, match=message):
        StyleAttributes(**params).fit_transform(given)


def test_a_mask_may_be_as_long_as_its_limit():
    for words in (
        [f"{n:04} я" for n in range(3333)],
        [chr(0x100 + n % 300) + chr(0x400 + n // 300) for n in range(9999)],
    ):
        assert StyleAttributes(mask=words).clean([f"a {words[-1]} b"]).to_list() == ["a b"]


def test_entries_that_no_word_can_equal_are_named():
    with pytest.warns(UserWarning, match=r"positive has these in vain: ':\)', 'well done'\.$"):
        attributes = StyleAttributes(positive=["well done", ":)", "Naïve", "can't"]).fit(["a"])
    assert attributes.transform(["well done :) naïve can't"])[0, 1, 0] == 2


def test_it_leads_a_pipeline():
    texts, y = (
        [f"{'so good! ' * n}" for n in range(3, 23)] + [f"{'why not? ' * n}" for n in range(3, 23)],
        [0] * 20 + [1] * 20,
    )
    model = make_pipeline(StyleAttributes(scale=True), SOMClassifier(SOM((4, 4), metric="kronecker"), random_state=0))
    assert clone(model).fit(texts[::2], y[::2]).score(texts[1::2], y[1::2]) == 1
