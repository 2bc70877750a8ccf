"""Texts to counts of their words, in any script."""

import html
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from somatlas._core.simd.threads import available_threads, map_in_threads

# Polars and the page's scripts both read these patterns, so that a query is split as the documents were.
# Chinese and Japanese count in pairs of letters, and the alphabets written without spaces in threes.
_PAIRED = r"\p{sc=Han}\p{sc=Hiragana}"
_IN_THREES = r"\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}"
_KATAKANA = r"\p{sc=Katakana}\u30fc"
_UNSPACED_LETTER = rf"[[{_IN_THREES}]&&\p{{L}}]\p{{M}}*"
_SPACED = rf"[[\p{{L}}\p{{N}}]--[{_PAIRED}{_IN_THREES}{_KATAKANA}]]"
WORD = "|".join(
    [
        r"[CcGg]\+\+|[CcFf]#",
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
_RUNS_OF_LETTERS = pl.first().str.replace_all(INVISIBLE, "").str.replace_all(_MARKUP, " ").str.extract_all(WORD)
_ENTITY = "&#?[0-9A-Za-z]{1,30};"
_LONGEST_WORD = 60  # anything longer is a hash or encoded data
_BLOCK_BYTES = 2**22

T = TypeVar("T")


class Counts(NamedTuple):
    """How often each of the `words` stands in each text."""

    words: pl.Series  # in lower case, sorted
    spellings: pl.Series  # as a name should show them: "OPEC", but "oil" although it also starts sentences
    matrices: list[csr_array]  # (texts, words), one for each column that was given

    def uses(self) -> np.ndarray:
        """Return how often each word stands in the first two columns, which are the bodies and the titles."""
        return np.sum([*map(column_sums, self.matrices[:2])], axis=0)

    def spell(self, words: pl.Series) -> pl.Series:
        """Return words in lower case as they are usually spelled."""
        indices = find_indices(words, self.words)
        return self.spellings.gather(indices).zip_with(pl.Series(indices >= 0), words)


def count_words(columns: Sequence[pl.Series]) -> Counts:
    """Count the words in columns of text, in which null is an empty text. The first column decides the spellings."""
    blocks = [(i, block) for i, column in enumerate(columns) for block in split_blocks(column)]
    counted = map_blocks(_count_block, [block for _, block in blocks])
    spellings = pl.concat(
        pl.DataFrame({"spelling": words, "uses": column_sums(counts) * (1e-6 if column else 1.0)})
        for (column, _), (words, counts) in zip(blocks, counted, strict=True)
    ).with_columns(word=pl.col("spelling").str.to_lowercase())
    # A word that has a small first letter a quarter of the time is no name.
    votes = pl.col("uses") * pl.when(pl.col("spelling") == pl.col("word")).then(3).otherwise(1)
    best = spellings.group_by("word", "spelling").sum().sort("word", votes.round(9), "spelling")
    best = best.unique("word", keep="last", maintain_order=True)

    parts: list[list[csr_array]] = [[] for _ in columns]
    indices = find_indices(spellings["word"], best["word"])
    for column, _ in blocks:
        _, counts = counted.pop(0)  # which frees each block as it is merged
        in_block, indices = np.split(indices, [counts.shape[1]])
        parts[column].append(counts @ make_group_matrix(in_block, best.height))
    return Counts(best["word"], best["spelling"], [vstack(part, format="csr") for part in parts])


def count_groups(texts: pl.Series, groups_of: Callable[[pl.Series], np.ndarray], n_groups: int) -> csr_array:
    """Count the words of texts by group. `groups_of` gives that of each word, however it is spelled, or -1."""
    block_words, block_counts = zip(*map_blocks(_count_block, split_blocks(texts)), strict=True)
    words = pl.concat(block_words)
    distinct = words.unique()
    block_groups = np.split(
        groups_of(distinct)[find_indices(words, distinct)], np.cumsum([*map(len, block_words)])[:-1]
    )
    blocks = zip(block_counts, block_groups, strict=True)
    return vstack([counts @ make_group_matrix(groups, n_groups) for counts, groups in blocks], format="csr")


def column_sums(matrix: csr_array) -> np.ndarray:
    """Return each column's sum in float64.

    SciPy's own method, from 1.18 on, sorts the indices in place, and those that come from Polars are read-only.
    """
    return np.ones(matrix.shape[0]) @ matrix


def make_group_matrix(groups: np.ndarray, n_groups: int) -> csr_array:
    """Return the matrix that adds each column of another to that of its group, and drops those of group -1."""
    kept = groups >= 0
    starts = np.append(0, np.cumsum(kept)).astype(np.int32)
    entries = np.ones(starts[-1], np.float32), groups[kept].astype(np.int32), starts
    return csr_array(entries, shape=(len(groups), n_groups))


def find_indices(items: pl.Series, distinct: pl.Series) -> np.ndarray:
    """Return the index of each of the `items` among the `distinct` ones, or -1."""
    return items.cast(pl.Enum(distinct), strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def split_blocks(texts: pl.Series) -> list[pl.Series]:
    """Return a few megabytes at a time, so that the words of all the texts are never held at once."""
    texts = texts.fill_null("")
    ends = np.cumsum(texts.str.len_bytes().to_numpy() + 16, dtype=np.int64)
    cuts = [0, *(np.flatnonzero(np.diff(ends // _BLOCK_BYTES)) + 1).tolist(), len(texts)]
    return [texts[start:stop] for start, stop in pairwise(cuts)]


def map_blocks(function: Callable[[pl.Series], T], blocks: Sequence[pl.Series]) -> list[T]:
    """Return the function's result for each block, of which a few are worked on at once."""
    return map_in_threads(function, blocks, min(4, available_threads()), cost=1e9)


def normalize_at(texts: pl.Series, indices: pl.Series, form: Literal["NFC", "NFKC"]) -> pl.Series:
    """Bring only some of the texts into a normal form of Unicode, which is slow."""
    return texts.clone().scatter(indices, texts.gather(indices).str.normalize(form)) if len(indices) else texts


def _count_block(texts: pl.Series) -> tuple[pl.Series, csr_array]:
    """Return the words as they are spelled, and their counts, of shape (n_texts, n_words)."""
    entities = texts.str.extract_all(_ENTITY).explode(empty_as_null=False).unique()
    if len(entities):
        texts = texts.str.replace_many({entity: html.unescape(entity) for entity in entities})
    texts = normalize_at(texts, (texts.str.len_bytes() > texts.str.len_chars()).arg_true(), "NFKC")
    words, counts = _count_items(texts.to_frame().select_seq(_RUNS_OF_LETTERS).to_series())
    # What is left to do is done once for each different word or run of letters, not for each use.
    if words.str.contains(UNSPACED).any():
        words, words_in_runs = _count_items(_split_runs(words))
        counts = counts @ words_in_runs
    is_short = words.str.len_chars().to_numpy() <= _LONGEST_WORD
    if is_short.all():
        return words, counts
    return words.filter(is_short), counts[:, is_short]


def _count_items(lists: pl.Series) -> tuple[pl.Series, csr_array]:
    """Return the distinct items of lists, and a matrix (n_lists, n_distinct) with an entry of 1 for each occurrence."""
    items = lists.explode(empty_as_null=False)
    distinct = items.unique()
    starts = np.append(0, lists.list.len().to_numpy().cumsum()).astype(np.int32)
    entries = np.ones(len(items), np.float32), find_indices(items, distinct), starts
    return distinct, csr_array(entries, shape=(len(lists), len(distinct)))


def _split_runs(runs: pl.Series) -> pl.Series:
    """Return the words of each run: itself, or where words are not set apart, its character n-grams."""
    frame = pl.DataFrame({"word": runs}).with_row_index("run")
    parts = [frame.filter(~pl.col("word").str.contains(UNSPACED))]
    for script, letter, size in RUNS:
        in_script = frame.filter(pl.col("word").str.contains(script))
        in_script = in_script.with_columns(letter=pl.col("word").str.extract_all(letter))
        short = pl.col("letter").list.len() < size
        letters = in_script.filter(~short).select("run", "letter").explode("letter", empty_as_null=False)
        groups = letters.with_columns(word=pl.concat_str(pl.col("letter").shift(-i) for i in range(size)))
        whole = groups.filter(pl.col("run") == pl.col("run").shift(1 - size))
        parts += [in_script.filter(short).select("run", "word"), whole.select("run", "word")]
    return pl.concat(parts).group_by("run").agg("word").sort("run")["word"]
