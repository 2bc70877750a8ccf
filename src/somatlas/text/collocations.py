"""Collocations: two or three words that often stand together, such as "top up" and "balance of payments"."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from somatlas.text.tokens import UNSPACED, find_indices, make_group_matrix, map_blocks, split_blocks

_SAMPLE_LENGTH, _LONGEST_TEXT = 2_000_000, 5000  # characters
_LEAST_TEXTS, _LEAST_SHARE, _MOST_COLLOCATIONS = 3, 0.08, 5000  # the share is of the uses of its rarer end
_PARTICLES = ["up", "down", "out", "off", "over"]  # stop words that may end an English phrasal verb
_SHORTEST_END = 3  # letters; shorter words, such as "vs", join phrases rather than begin them
_BREAK = "|"


class Collocations(NamedTuple):
    """Each collocation's commonest spelling, its terms with -1 for a stop word, and the texts that hold any form."""

    spellings: list[str]
    terms: np.ndarray  # (n_collocations, 3)
    holds: csr_array  # (n_texts, n_collocations)


def find_collocations(
    columns: Sequence[pl.Series], terms_of: Callable[[pl.Series], np.ndarray], spell: Callable[[pl.Series], pl.Series]
) -> Collocations:
    """Learn the collocations from a sample of columns of text, and find them in all. `spell` restores capitals."""
    lengths = sum(column.str.len_bytes().to_numpy().clip(max=_LONGEST_TEXT) for column in columns)
    sampled = np.flatnonzero(lengths)[:: 1 + int(np.sum(lengths, dtype=np.int64)) // _SAMPLE_LENGTH]
    parts = (column.gather(sampled).str.head(_LONGEST_TEXT) for column in columns)
    sample = pl.select(pl.concat_str(*parts, separator=_BREAK)).to_series()
    tokens = pl.DataFrame({"word": _separate_words(sample).str.split(" ")}).with_row_index("text").explode("word")
    words = tokens["word"].unique().sort()
    terms = np.where(words.str.contains(UNSPACED).to_numpy(), -1, terms_of(words))
    spellings = spell(words)
    capitals = ~spellings.str.contains("^[a-z]+$")
    forms = _find_forms(find_indices(tokens["word"], words), tokens["text"].to_numpy(), words, terms, capitals)
    if not len(forms):
        return Collocations([], np.empty((0, 3), np.int32), csr_array((len(columns[0]), 0), dtype=np.float32))

    def write(spellings: pl.Series) -> pl.Series:
        parts = spellings.append(pl.Series([None], dtype=pl.String))
        return pl.select(
            pl.concat_str(*map(parts.gather, forms[:, 1:].T), separator=" ", ignore_nulls=True)
        ).to_series()

    patterns = " " + write(words.clone()) + " "
    commonest = np.unique(forms[:, 0], return_index=True)[1]

    def count(block: pl.Series) -> csr_array:
        found = _separate_words(block).str.extract_many(patterns.to_list(), overlapping=True)
        indices = find_indices(found.explode(empty_as_null=False), patterns)
        starts = np.append(0, found.list.len().to_numpy().cumsum()).astype(np.int32)
        uses = csr_array((np.ones(len(indices), np.float32), indices, starts), shape=(len(block), len(patterns)))
        return uses @ make_group_matrix(forms[:, 0], len(commonest))

    uses = [vstack(map_blocks(count, split_blocks(column)), format="csr") for column in columns]
    holds = sum(uses[1:], uses[0]).sign()
    return Collocations(write(spellings).gather(commonest).to_list(), np.append(terms, -1)[forms[commonest, 1:]], holds)


def _separate_words(texts: pl.Series) -> pl.Series:
    """Return the texts in lower case, with one space around each word, and a mark in place of punctuation."""
    marked = texts.str.to_lowercase().str.replace_all(r"\n\n|[^\p{L}\p{M}\p{N}\s+#-]+", f" {_BREAK} ")
    return (" " + marked + " ").str.replace_all(r"[\s-]{2,}|[[\s-]--[ ]]", " ")


def _find_forms(
    tokens: np.ndarray, texts: np.ndarray, words: pl.Series, terms: np.ndarray, capitals: pl.Series
) -> np.ndarray:
    """Return a row for each form of a collocation, the commonest first: its number, and three `words` or -1.

    `tokens` and `texts`, shape (n_tokens,), give each token's word and text. `terms` has each word's term, or -1.
    The mask `capitals` has the words that are not usually in small Latin letters.
    """
    keys = np.where(terms >= 0, terms, terms.max(initial=0) + 1 + np.arange(len(words)))  # the same for all forms
    can_start = (terms >= 0) & ((words.str.len_chars() >= _SHORTEST_END) | capitals).to_numpy()
    can_end = can_start | words.is_in(_PARTICLES).to_numpy()
    can_join = words.str.contains(r"^\p{L}").to_numpy()
    uses = np.bincount(keys[tokens])
    (starts,) = np.nonzero(can_start[tokens[:-2]])  # a text's last token is empty, so none reaches into the next
    pairs = starts[can_end[tokens[starts + 1]]]
    triples = starts[can_join[tokens[starts + 1]] & can_end[tokens[starts + 2]]]
    first, last = tokens[np.r_[pairs, triples]], tokens[np.r_[pairs + 1, triples + 2]]
    middle = np.r_[np.full(len(pairs), -1), tokens[triples + 1]]
    base = len(uses) + 1
    key = (keys[first] * base + np.append(keys, -1)[middle] + 1) * base + keys[last]
    rarer = np.minimum(uses[keys[first]], uses[keys[last]])
    found = pl.DataFrame(
        {
            "key": key,
            "text": texts[np.r_[pairs, triples]],
            "first": first,
            "middle": middle,
            "last": last,
            "rarer": rarer,
        }
    ).filter(keys[first] != keys[last], pl.len().over("key") >= _LEAST_TEXTS)
    frequent = (
        found.group_by("key")
        .agg(n_texts=pl.col("text").n_unique(), share=pl.len() / pl.col("rarer").first())
        .filter(pl.col("n_texts") >= _LEAST_TEXTS, pl.col("share") >= _LEAST_SHARE)
        .sort("n_texts", "key", descending=True)
        .head(_MOST_COLLOCATIONS)
        .with_row_index("number")
    )
    columns = "number", "first", "middle", "last"
    forms = found.join(frequent, on="key").group_by(columns).len().sort("len", *columns, descending=True)
    return forms.select(pl.col(*columns).cast(pl.Int32)).to_numpy()
