"""Texts to counts of their words, in any script."""

import html
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from somatlas._core.simd.tasks import each_of
from somatlas._core.simd.threads import available_threads

# Polars and the page's scripts both read these patterns, so that a query is split as the documents were.
# Chinese and Japanese count in pairs of letters, and the alphabets written without spaces in threes.
_PAIRED = r"\p{sc=Han}\p{sc=Hiragana}"
_IN_THREES = r"\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}"
_KATAKANA = r"\p{sc=Katakana}\u30fc"
_UNSPACED_LETTER = rf"[[{_IN_THREES}]&&\p{{L}}]\p{{M}}*"
_SPACED = rf"[[\p{{L}}\p{{N}}]--[{_PAIRED}{_IN_THREES}{_KATAKANA}]]"
WORD = "|".join(
    [
        rf"{_SPACED}[{_SPACED}\p{{M}}]*",
        *(rf"\p{{sc={script}}}+" for script in ("Han", "Hiragana")),
        rf"[{_KATAKANA}]+",
        rf"(?:{_UNSPACED_LETTER})+",
    ]
)
# For a run that matches the first pattern: what one letter is, and how many make a word.
RUNS = ((f"^[{_PAIRED}]", ".", 2), (f"^[{_IN_THREES}]", _UNSPACED_LETTER, 3))
UNSPACED = f"^[{_PAIRED}{_IN_THREES}]"
ADDRESS = "https?://[!-~]+"
INVISIBLE = r"[\u00ad\u200c\u200d]"  # soft hyphens and joiners, which stand within a word

_TAGS = "a|b|i|p|u|br|em|hr|li|ol|td|th|tr|ul|div|img|pre|sub|sup|body|code|head|html|span|table|strong|h[1-6]"
_MARKUP = rf"{ADDRESS}|<(?i:/[a-z]+[1-6]?|(?:{_TAGS}) ?/?|[a-z]+[1-6]? [a-z-]+=[^<>]*)>|\x1b\[[0-9;]*m"
_ANY_RUNS = pl.first().str.replace_all(INVISIBLE, "").str.replace_all(_MARKUP, " ").str.extract_all(WORD)
_ASCII_RUNS = pl.first().str.replace_all(_MARKUP, " ").str.extract_all("[[:alnum:]]+")
_ENTITY = re.compile("&#?[0-9A-Za-z]{1,30};")
_LONGEST_WORD = 60  # anything longer is a hash or encoded data
_BLOCK_BYTES, _FEW_WORDS = 2**22, 2000

T = TypeVar("T")


class Counts(NamedTuple):
    """How often each of the `words` stands in each text."""

    words: pl.Series  # in lower case, sorted
    spellings: pl.Series  # as a name should show them: "OPEC", but "oil" although it also starts sentences
    matrices: list[csr_array]  # (texts, words), one for each column that was given

    def uses(self) -> np.ndarray:
        """Return how often each word stands in the first two columns, which are the bodies and the titles."""
        return np.sum([*map(column_sums, self.matrices[:2])], axis=0)


def count_words(columns: Sequence[pl.Series]) -> Counts:
    """Count the words in columns of text, in which null is an empty text. The first column decides the spellings."""
    blocks = [(i, block) for i, column in enumerate(columns) for block in text_blocks(column)]
    counted = map_blocks(_count_block, [block for _, block in blocks])
    spelled = pl.concat(
        pl.DataFrame({"spelling": words, "uses": column_sums(own) * (1e-6 if column else 1.0)})
        for (column, _), (words, own) in zip(blocks, counted, strict=True)
    ).with_columns(word=pl.col("spelling").str.to_lowercase())
    # A word that has a small first letter a quarter of the time is no name.
    merit = pl.col("uses") * (1 + 2 * (pl.col("spelling") == pl.col("word")))
    best = spelled.group_by("word", "spelling").sum().sort("word", merit.round(9), "spelling")
    best = best.unique("word", keep="last", maintain_order=True)

    parts: list[list[csr_array]] = [[] for _ in columns]
    numbers, done = places_in(spelled["word"], best["word"]), 0
    for column, _ in blocks:
        own = counted.pop(0)[1]
        words, done = numbers[done : done + own.shape[1]], done + own.shape[1]
        parts[column].append(own @ grouping(words, best.height))
    return Counts(best["word"], best["spelling"], [vstack(own, format="csr") for own in parts])


def count_groups(texts: pl.Series, groups_of: Callable[[pl.Series], np.ndarray], n_groups: int) -> csr_array:
    """Count the words of texts by group. `groups_of` gives that of each word, however it is spelled, or -1."""
    words, parts = zip(*map_blocks(_count_block, text_blocks(texts)), strict=True)
    if len(parts) == 1:  # there is nothing to merge, which would take most of a small call
        return parts[0] @ grouping(groups_of(words[0]), n_groups)
    distinct, places = _numbered(pl.concat(words))
    groups = np.split(groups_of(distinct)[places], np.cumsum([*map(len, words)])[:-1])
    return vstack([part @ grouping(own, n_groups) for part, own in zip(parts, groups, strict=True)], format="csr")


def column_sums(matrix: csr_array) -> np.ndarray:
    """In float64. SciPy's own method, from 1.18 on, sorts the indices in place, and Polars' are read-only."""
    return np.bincount(matrix.indices, matrix.data, matrix.shape[1]).astype(np.float64, copy=False)


def grouping(groups: np.ndarray, n_groups: int) -> csr_array:
    """Return the matrix that adds each column of another to that of its group, and drops those of group -1."""
    kept = groups >= 0
    starts = np.append(0, np.cumsum(kept)).astype(np.int32)
    entries = np.ones(starts[-1], np.float32), groups[kept].astype(np.int32), starts
    return csr_array(entries, shape=(len(groups), n_groups))


def places_in(items: pl.Series, distinct: pl.Series) -> np.ndarray:
    """Return the index of each of the `items` among the `distinct` ones, or -1."""
    return items.cast(pl.Enum(distinct), strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def filled(texts: pl.Series) -> pl.Series:
    """Return the texts with an empty one for each null."""
    return texts.fill_null("") if texts.has_nulls() else texts


def text_blocks(texts: pl.Series) -> list[pl.Series]:
    """Return a few megabytes at a time, so that the words of all the texts are never held at once."""
    texts = filled(texts)
    if len(texts) < 2:
        return [texts]
    ends = np.cumsum(texts.str.len_bytes().to_numpy() + 16, dtype=np.int64)
    cuts = [0, *(np.flatnonzero(np.diff(ends // _BLOCK_BYTES)) + 1).tolist(), len(texts)]
    return [texts[start:stop] for start, stop in pairwise(cuts)]


def map_blocks(function: Callable[[pl.Series], T], blocks: Sequence[pl.Series]) -> list[T]:
    """Return the function's result for each block, of which a few are worked on at once."""
    if len(blocks) == 1:  # sharing out would take a good part of a short text's time
        return [function(blocks[0])]
    return each_of(function, blocks, min(4, available_threads()), cost=1e9)


def normalized(texts: pl.Series, places: Any, form: Literal["NFC", "NFKC"]) -> pl.Series:
    """Return the texts, with those at these places in a normal form of Unicode."""
    if len(places) == len(texts):
        return texts.str.normalize(form)
    return texts.clone().scatter(places, texts.gather(places).str.normalize(form))


def _count_block(texts: pl.Series) -> tuple[pl.Series, csr_array]:
    """Return the words as they are spelled, and their counts in each text."""
    strings = texts.to_list()
    if entities := {entity: html.unescape(entity) for entity in set(_ENTITY.findall(" ".join(strings)))}:
        strings = (texts := texts.str.replace_many(entities)).to_list()
    # ASCII has one form and no script without spaces, and the steps for those are slow.
    if not (plain := all(map(str.isascii, strings))):
        texts = normalized(texts, [i for i, text in enumerate(strings) if not text.isascii()], "NFKC")
    words, counts = _tally(texts.to_frame().select_seq(_ASCII_RUNS if plain else _ANY_RUNS).to_series())
    # What is left to do is done once for each different word or run of letters, not for each use.
    if not plain and words.str.contains(UNSPACED).any():
        words, within = _tally(_split_runs(words))
        counts = counts @ within
    if (short := words.str.len_chars().to_numpy() <= _LONGEST_WORD).all():
        return words, counts
    return words.filter(short), counts @ grouping(np.where(short, np.cumsum(short) - 1, -1), int(short.sum()))


def _tally(lists: pl.Series) -> tuple[pl.Series, csr_array]:
    """Return the distinct items of lists, and a matrix with an entry of 1 for each place that they have in a list."""
    items, places = _numbered(lists.explode(empty_as_null=False))
    starts = np.zeros(len(lists) + 1, np.int32)
    starts[1:] = lists.list.len().to_numpy().cumsum() if len(lists) > 1 else len(places)
    return items, csr_array((np.ones(len(places), np.float32), places, starts), shape=(len(lists), len(items)))


def _numbered(items: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct items, and each item's place among them."""
    if len(items) <= _FEW_WORDS:  # a dictionary is through with these before Polars has made its own
        known: dict[str, int] = {}
        places = np.array([known.setdefault(item, len(known)) for item in items.to_list()], np.int32)
        return pl.Series([*known], dtype=pl.String), places
    return (distinct := items.unique()), places_in(items, distinct)


def _split_runs(runs: pl.Series) -> pl.Series:
    """Return the words of each run: itself, or where words are not set apart, its overlapping groups of letters."""
    frame = pl.DataFrame({"word": runs}).with_row_index("run")
    parts = [frame.filter(~pl.col("word").str.contains(UNSPACED))]
    for script, letter, size in RUNS:
        own = frame.filter(pl.col("word").str.contains(script)).with_columns(
            letter=pl.col("word").str.extract_all(letter)
        )
        short = pl.col("letter").list.len() < size
        letters = own.filter(~short).select("run", "letter").explode("letter", empty_as_null=False)
        groups = letters.with_columns(word=pl.concat_str(pl.col("letter").shift(-i) for i in range(size)))
        whole = groups.filter(pl.col("run") == pl.col("run").shift(1 - size))
        parts += [own.filter(short).select("run", "word"), whole.select("run", "word")]
    return pl.concat(parts).group_by("run").agg("word").sort("run")["word"]
