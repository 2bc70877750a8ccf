"""How documents become vectors, and the record that does the same to new ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from somatlas.errors import InputError, Parameter
from somatlas.io.documents import TEXT, TITLE, Documents
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import quoted
from somatlas.text.embeddings import Embedder, GivenVectors, read_vectors
from somatlas.text.languages import detect_languages, function_words, stem_words
from somatlas.text.latent import LatentSpace, normalize_rows
from somatlas.text.tokens import Counts
from somatlas.text.vocabulary import Vocabulary

TextSpace: TypeAlias = LatentSpace | Embedder | GivenVectors
_SPACES: dict[str, type[TextSpace]] = {"words": LatentSpace, "model": Embedder, "vectors": GivenVectors}
_JOINED = pl.concat_str(pl.when(pl.all() != "").then(pl.all()), separator="\n\n", ignore_nulls=True)


@dataclass(frozen=True)
class TextEncoder:
    """A document is its `title` column, if there is one, followed by its `text` columns. None of them is a feature."""

    title: str | None
    text: tuple[str, ...]
    space: TextSpace

    @property
    def names(self) -> list[str]:
        return [*([] if self.title is None else [self.title]), *self.text]

    @property
    def feature_names(self) -> list[str]:
        return [f"dimension_{i}" for i in range(self.space.width)]

    def apply(
        self,
        table: Table,
        *,
        vectors: ArrayLike | str | os.PathLike[str] | None = None,
        embed: str | os.PathLike[str] | None = None,
    ) -> tuple[np.ndarray, list[str]]:
        """Return the vectors of new documents. Their own `vectors` save the work, and `embed` names the model."""
        if embed is not None:
            if not isinstance(self.space, Embedder):
                raise InputError("The map was not made with ", Parameter("embed"), ", so it takes no model.")
            self.space.use(embed)
        if vectors is not None:
            if isinstance(self.space, LatentSpace):
                raise InputError(
                    "The map was made from the documents' words, so ", Parameter("vectors"), " does not apply."
                )
            return normalize_rows(read_vectors(vectors, table.frame.height, self.space.width)), []
        notes = []
        if self.title is not None and not isinstance(table, Documents) and table.find(self.title) is None:
            notes.append(f"There is no column {quoted(self.title)}, so the documents count as having no title.")
        return normalize_rows(self.space.encode(join_parts(self.get_parts(table)))), notes

    def get_parts(self, table: Table) -> tuple[pl.Series, pl.Series]:
        """Return the title and the body of each of the table's documents."""
        if isinstance(table, Documents):
            # A file's name stands in for its title, which a map that was made without titles has no use for.
            return extract_parts(table, None if self.title is None else table.find(TITLE), [TEXT])
        found = table.require_all(self.text, "text in the column")
        return extract_parts(table, None if self.title is None else table.find(self.title), found)

    def get_content(self, table: Table) -> tuple[pl.Series, pl.Series]:
        """Return what counts of the title and the body of each of the table's documents."""
        return self.get_parts(table)

    def choose_search_terms(self, counts: Counts) -> Vocabulary:
        """Return the terms to search these documents by. Every word counts, also one too rare for the map."""
        languages = detect_languages(counts.words, counts.uses())
        skipped = tuple(word for language in languages for word in function_words()[language])
        return Vocabulary(stem_words(counts.words, languages).unique().sort(), tuple(languages), skipped)

    def to_state(self) -> dict[str, Any]:
        return {"title": self.title, "text": list(self.text), "space": self.space.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        title, text = state["title"], tuple(state["text"])
        if not (text and all(isinstance(name, str) for name in text) and isinstance(title, str | None)):
            raise InputError("its columns of text are not valid")
        return cls(title, text, _SPACES[state["space"]["kind"]].from_state(state["space"]))


def extract_parts(table: Table, title: str | None, text: Sequence[str]) -> tuple[pl.Series, pl.Series]:
    """Return the titles and the bodies in these columns, with an empty text for a missing one."""
    bodies = join_parts([as_prose(table.cells(name)) for name in text])
    titles = (
        pl.Series([""] * len(bodies), dtype=pl.String) if title is None else as_prose(table.cells(title)).fill_null("")
    )
    return titles, bodies


def as_prose(cells: pl.Series) -> pl.Series:
    """Return a column as text. A list of strings is one of paragraphs."""
    return cells.list.join("\n") if cells.dtype == pl.List(pl.String) else as_text(cells)


def join_parts(parts: Sequence[pl.Series]) -> pl.Series:
    """Join each document's parts with an empty line between them."""
    if len(parts) == 1:
        return parts[0].fill_null("")
    return pl.DataFrame([part.alias(str(i)) for i, part in enumerate(parts)]).select_seq(_JOINED).to_series()
