"""The texts that a study can use, and stratified draws from them."""

import hashlib
from functools import cached_property

import numpy as np
from sklearn.base import clone

from somatlas.atlas.encode.cells import CellReader
from somatlas.errors import InputError, Message, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.words import counted, listed, quoted
from somatlas.text.style.attributes import StyleAttributes
from somatlas.text.tokens import Counts, count_words

MIN_PER_CLASS = 4
EMPTY_TEXT = "whose text is empty, or only URLs and masked words"
_MAX_CLASSES = 200
_DEFAULT_PER_CLASS = 256  # as in the paper
_MIN_CLASS = Parameter("min_class")


class LabelledTexts:
    """The distinct, labelled texts of a table, cleaned and counted. `notes` say what was left out.

    Attributes
    ----------
    classes : list of str
        Sorted. `labels` and `codes`, of shape (n_texts,), give each text's class by name and by index.
    attributes : StyleAttributes
        Those that were given, masking the classes' names too. Each run fits their scaling on its own training texts.
    style_counts : ndarray of shape (n_texts, 2, 6)
    """

    def __init__(
        self, reader: CellReader, text: str, label: str, attributes: StyleAttributes, mask_labels: bool, min_class: int
    ) -> None:
        table = reader.table
        self.text_column = text
        self.layout = table.layout
        self.notes = [*table.notes, *attributes._notes()]
        category, codes = reader.categories(label)
        names = np.array(category.levels, object)
        if len(names) > _MAX_CLASSES and not min_class:
            cause = f"Column {quoted(label)} has {len(names):,} different labels, and the limit is {_MAX_CLASSES}. "
            raise InputError(cause, "Choose a column of classes, or leave the rare ones out with ", _MIN_CLASS, ".")
        kept = np.ones(len(codes), bool)

        def count_sizes() -> np.ndarray:
            return np.bincount(codes[kept], minlength=len(names))

        def leave_out(unwanted: np.ndarray, why: str) -> None:
            if len(rows := np.flatnonzero(kept & unwanted)):
                self.notes.append(f"Left out {counted(len(rows), 'row')} {why}: {table.places(rows)}.")
            kept[rows] = False

        leave_out(codes < 0, "without a label")
        # A number or a lone letter stands for much else than its class.
        common = sorted(names[count_sizes() >= min_class])[:_MAX_CLASSES] if mask_labels else []
        mask = [*sorted(attributes._masked()), *(name for name in common if sum(map(str.isalpha, name)) > 1)]
        self.attributes = clone(attributes).set_params(mask=mask, scale=True, on_empty="nan", flatten=False)
        texts = self.attributes.clean(as_text(table.cells(text)))
        leave_out((texts == "").to_numpy(), EMPTY_TEXT)
        normalized = texts.str.to_lowercase().str.replace_all(r"\s+", " ").scatter(np.flatnonzero(~kept), None)
        repeats = ~normalized.is_first_distinct().to_numpy()
        leave_out(repeats, "whose text repeats an earlier one, and could be on both sides of a split")
        if not kept.any():
            raise InputError(f"No row has both a text in {quoted(text)} and a label in {quoted(label)}.")

        sizes = count_sizes()
        rare = sizes < min_class
        if rare.any():
            which = _list_sizes(names, sizes, rare)
            self.notes.append(f"Left out the classes with fewer than {min_class} texts: {which}.")
        kept[kept] = ~rare[codes[kept]]
        self.classes: list[str] = sorted(names[~rare])
        if not 2 <= (n_classes := len(self.classes)) <= _MAX_CLASSES:
            raise InputError(f"A study needs from 2 to {_MAX_CLASSES} classes; {quoted(label)} has {n_classes:,}.")
        self.texts = texts.filter(kept)
        self.labels = names[codes[kept]]
        self.codes = np.searchsorted(np.array(self.classes, object), self.labels)
        self.style_counts = self.attributes._attributes(self.texts)
        self._sizes = np.bincount(self.codes, minlength=n_classes)

    @cached_property
    def word_counts(self) -> Counts:
        return count_words([self.texts])

    def choose_per_class(self, wanted: int | None) -> int:
        """Return how many texts each run takes of each class. Classes are undersampled, never oversampled."""
        needed = wanted or MIN_PER_CLASS
        small = self._sizes < needed
        if small.any():
            cause = f"Too few texts to balance the classes: each needs {needed} different ones, as none is ever "
            cause += f"repeated, but {_list_sizes(np.array(self.classes), self._sizes, small)} "
            cause += "has fewer." if small.sum() == 1 else "have fewer."
            other_way = Message(", or lower ", Parameter("per_class")) if wanted else ""
            raise InputError(cause, " Leave them out with ", Parameter("min_class", needed), other_way, ".")
        return wanted or min(int(self._sizes.min()), _DEFAULT_PER_CLASS)

    def draw(self, per_class: int, test_per_class: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the training texts, shuffled, and of the test texts: `per_class` of each in all."""
        order, ranks = self._shuffle_within_classes(rng)
        return rng.permutation(order[(test_per_class <= ranks) & (ranks < per_class)]), order[ranks < test_per_class]

    def split_in_halves(self, rng: np.random.Generator) -> np.ndarray:
        """Return 0 or 1 for each text, evenly within each class."""
        order, ranks = self._shuffle_within_classes(rng)
        return (ranks % 2)[np.argsort(order)]

    def compute_digest(self) -> str:
        """Return a hash of the texts, their classes and their attributes, by which a study finds its log."""
        digest = hashlib.sha256(self.style_counts.tobytes() + self.codes.tobytes() + repr(self.classes).encode())
        for text in self.texts:
            digest.update(text.encode() + b"\0")
        return digest.hexdigest()

    def _shuffle_within_classes(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts' indices by class, in random order within it, and the rank of each in its class."""
        order = np.lexsort((rng.random(len(self.codes)), self.codes))
        return order, np.arange(len(order)) - np.repeat(self._sizes.cumsum() - self._sizes, self._sizes)


def _list_sizes(names: np.ndarray, sizes: np.ndarray, mask: np.ndarray) -> str:
    return listed([f"{quoted(name)} ({size})" for name, size in sorted(zip(names[mask], sizes[mask], strict=True))])
