"""The texts that a study can use, and its balanced draws from them."""

import hashlib
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.base import clone

from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import MISSING, counted, listed, match_key, quoted, tidy
from somatlas.text.style.attributes import StyleAttributes
from somatlas.text.tokens import Counts, count_words

LEAST_PER_CLASS, MOST_CLASSES = 4, 200
PAPERS_PER_CLASS = 256
HELD_OUT = 0.25
_NO_LABEL = MISSING - {"none", "nil"}  # those two may well be classes


class Labels(NamedTuple):
    classes: list[str]
    codes: np.ndarray  # -1 where there is none


class Corpus:
    """The different, labelled texts of a table, cleaned and counted. `notes` tell what was left out.

    Attributes
    ----------
    attributes : StyleAttributes
        Those that were given, masking the classes' names too. They are scaled by each run's own training texts.
    values : ndarray of shape (n, 2, 6)
    """

    def __init__(
        self, table: Table, text: str, label: str, attributes: StyleAttributes, mask_labels: bool, min_class: int | None
    ) -> None:
        self._table, self.notes = table, [*table.notes, *attributes._notes()]
        classes, codes = labels_of(table.cells(label))
        if len(classes) > MOST_CLASSES and min_class is None:
            raise ValueError(
                f"Column {quoted(label)} has {len(classes):,} different labels, and the limit is {MOST_CLASSES}. "
                "Choose a column of classes, or leave the rare ones out with --min-class."
            )
        sizes = np.bincount(codes + 1, minlength=len(classes) + 1)[1:]
        names = [name for name, size in zip(classes, sizes, strict=True) if mask_labels and size >= (min_class or 0)]
        # A number or a lone letter stands for much else than its class.
        mask = [
            *sorted(attributes._masked()),
            *(name for name in names[:MOST_CLASSES] if sum(map(str.isalpha, name)) > 1),
        ]
        self.attributes = clone(attributes).set_params(mask=mask, scale=True, on_empty="nan", flatten=False)

        texts = self.attributes.clean(as_text(table.cells(text)))
        kept = self._without(np.ones(len(codes), bool), codes < 0, "without a label")
        kept = self._without(kept, (texts == "").to_numpy(), "whose text is empty, or only URLs and masked words")
        spelled = texts.str.to_lowercase().str.replace_all(r"\s+", " ").scatter(np.flatnonzero(~kept), None)
        repeats = ~spelled.is_first_distinct().to_numpy()
        kept = self._without(kept, repeats, "whose text repeats an earlier one, and could be on both sides of a split")
        sizes = np.bincount(codes[kept], minlength=len(classes))
        small = sizes < (min_class or 0)
        if small.any():
            self.notes.append(
                f"Left out the classes with fewer than {min_class} texts: {_sized(classes, sizes, small)}."
            )
        kept &= ~np.append(small, False)[codes]

        self.classes = [name for name, dropped in zip(classes, small, strict=True) if not dropped]
        self.codes, self.sizes, self.texts = (np.cumsum(~small) - 1)[codes[kept]], sizes[~small], texts.filter(kept)
        if not kept.any() and not small.any():
            raise ValueError(f"No row has both a text in {quoted(text)} and a label in {quoted(label)}.")
        if not 2 <= len(self.classes) <= MOST_CLASSES:
            raise ValueError(
                f"A study needs from 2 to {MOST_CLASSES} classes; {quoted(label)} has {len(self.classes):,}."
            )
        self.values = self.attributes._attributes(self.texts)

    def per_class(self, wanted: int | None) -> int:
        """How many texts each run takes of each class. None is ever taken twice."""
        least = wanted or LEAST_PER_CLASS
        if (small := self.sizes < least).any():
            advice = "Leave them out with --min-class" + (", or lower --per-class." if wanted else f" {least}.")
            raise ValueError(
                f"Too few texts to balance the classes: each needs {least} different ones, as none is ever repeated, "
                f"but {_sized(self.classes, self.sizes, small)} {'has' if small.sum() == 1 else 'have'} fewer. {advice}"
            )
        return wanted or min(int(self.sizes.min()), PAPERS_PER_CLASS)

    def draw(self, per_class: int, n_held_out: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The training texts, shuffled, and the held-out ones: `per_class` of each class between them."""
        order, ranks = self._ranks(rng)
        return rng.permutation(order[(n_held_out <= ranks) & (ranks < per_class)]), order[ranks < n_held_out]

    def halves(self, rng: np.random.Generator) -> np.ndarray:
        """0 or 1 for each text, evenly within each class."""
        order, ranks = self._ranks(rng)
        return (ranks % 2)[np.argsort(order)]

    @cached_property
    def words(self) -> Counts:
        return count_words([self.texts])

    def digest(self) -> str:
        digest = hashlib.sha256(self.values.tobytes() + self.codes.tobytes() + repr(self.classes).encode())
        for text in self.texts:
            digest.update(text.encode() + b"\0")
        return digest.hexdigest()

    def _ranks(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The texts by class, and at random within it; and the place of each in its class."""
        order = np.lexsort((rng.random(len(self.codes)), self.codes))
        return order, np.arange(len(order)) - np.repeat(self.sizes.cumsum() - self.sizes, self.sizes)

    def _without(self, kept: np.ndarray, unwanted: np.ndarray, why: str) -> np.ndarray:
        if len(lost := np.flatnonzero(kept & unwanted)):
            self.notes.append(f"Left out {counted(len(lost), 'row')} {why}: {self._table.places(lost)}.")
        return kept & ~unwanted


def labels_of(cells: pl.Series) -> Labels:
    """Labels that differ only in spaces or letter case are one class, under its commonest spelling."""
    texts = as_text(cells).fill_null("").to_list()
    names: dict[str, str] = {}
    keys = {text: match_key(text) for text, _ in Counter(texts).most_common()}
    for text, key in keys.items():
        if key not in _NO_LABEL:
            names.setdefault(key, tidy(text))
    places = {key: place for place, key in enumerate(sorted(names, key=names.__getitem__))}
    return Labels(sorted(names.values()), np.array([places.get(keys[text], -1) for text in texts], np.intp))


def _sized(classes: list[str], sizes: np.ndarray, picked: np.ndarray) -> str:
    return listed([f"{quoted(classes[place])} ({sizes[place]})" for place in np.flatnonzero(picked)])
