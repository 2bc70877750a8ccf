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
from somatlas.text.cleaning import TextCleaner, show_visible
from somatlas.text.embeddings import Embedder, GivenVectors, read_vectors
from somatlas.text.languages import detect_languages, function_words, stem_words
from somatlas.text.latent import LatentSpace, normalize_rows
from somatlas.text.tokens import Counts
from somatlas.text.vocabulary import Vocabulary

TextSpace: TypeAlias = LatentSpace | Embedder | GivenVectors
_SPACES: dict[str, type[TextSpace]] = {"words": LatentSpace, "model": Embedder, "vectors": GivenVectors}
_REPLY_MARKS = r"(?i)^(?:(?:re|fwd?|aw|wg|sv|tr) ?: *)+"
_LONGEST_HEADING = 300
_OPENING_LENGTH = 80  # the characters that stand for a missing title
_JOINED = pl.concat_str(pl.when(pl.all() != "").then(pl.all()), separator="\n\n", ignore_nulls=True)


@dataclass(frozen=True)
class TextEncoder:
    """A document is its `title` column, if there is one, followed by its `text` columns. None of them is a feature.

    A model of the first release has no `cleaner`, and counts all of a text.
    """

    title: str | None
    text: tuple[str, ...]
    space: TextSpace
    cleaner: TextCleaner | None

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
        return normalize_rows(self.space.encode(join_parts(self.get_content(table)))), notes

    def get_parts(self, table: Table) -> tuple[pl.Series, pl.Series]:
        """Return the title and the body of each of the table's documents, as a reader sees them."""
        titles, columns = self._get_cells(table)
        return titles, join_parts([*map(show_visible, columns)])

    def get_content(self, table: Table) -> tuple[pl.Series, pl.Series]:
        """Return what counts of the title and the body of each of the table's documents."""
        return clean_parts(self.cleaner, *self._get_cells(table))

    def _get_cells(self, table: Table) -> tuple[pl.Series, list[pl.Series]]:
        if isinstance(table, Documents):
            # A file's name stands in for its title, which a map that was made without titles has no use for.
            return extract_cells(table, None if self.title is None else table.find(TITLE), [TEXT])
        found = table.require_all(self.text, "text in the column")
        return extract_cells(table, None if self.title is None else table.find(self.title), found)

    def choose_search_terms(self, counts: Counts) -> Vocabulary:
        """Return the terms to search these documents by. Every word counts, also one too rare for the map."""
        stemmer = "rules" if self.cleaner is None else "snowball"
        languages = detect_languages(counts.words, counts.uses(), stemmer)
        skipped = tuple(word for language in languages for word in function_words(stemmer)[language])
        stems = stem_words(counts.words, languages, stemmer).unique().sort()
        return Vocabulary(stems, tuple(languages), skipped, stemmer)

    def to_state(self) -> dict[str, Any]:
        cleaner = None if self.cleaner is None else self.cleaner.to_state()
        return {"title": self.title, "text": list(self.text), "space": self.space.to_state(), "cleaner": cleaner}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        title, text = state["title"], tuple(state["text"])
        if not (text and all(isinstance(name, str) for name in text) and isinstance(title, str | None)):
            raise InputError("its columns of text are not valid")
        cleaner = None if state.get("cleaner") is None else TextCleaner.from_state(state["cleaner"])
        return cls(title, text, _SPACES[state["space"]["kind"]].from_state(state["space"]), cleaner)


def extract_cells(table: Table, title: str | None, text: Sequence[str]) -> tuple[pl.Series, list[pl.Series]]:
    """Return the titles and each column of `text`, with an empty text for a missing one."""
    columns = [as_prose(table.cells(name)).fill_null("") for name in text]
    if title is None:
        return pl.Series([""] * len(columns[0]), dtype=pl.String), columns
    return as_prose(table.cells(title)).fill_null(""), columns


def clean_parts(
    cleaner: TextCleaner | None, titles: pl.Series, columns: Sequence[pl.Series]
) -> tuple[pl.Series, pl.Series]:
    """Return the titles without "Re:", and the cleaned bodies. A title counts once, though some formats repeat it."""
    if cleaner is None:
        return titles, join_parts(columns)
    bodies = join_parts([*map(cleaner.clean, columns)])
    parts = pl.DataFrame({"title": titles, "start": bodies.str.head(_LONGEST_HEADING)})
    first_line = pl.col("start").str.extract(r"^[\s#]*([^\n]*)\n").str.strip_chars()
    repeating = parts.select(first_line == pl.col("title")).to_series().arg_true()
    if len(repeating):
        bodies = bodies.clone().scatter(repeating, bodies.gather(repeating).str.replace(r"^[\s#]*[^\n]*\s*", ""))
    return titles.str.replace(_REPLY_MARKS, ""), bodies


def fill_titles(titles: pl.Series, bodies: pl.Series) -> pl.Series:
    """Return the titles, with the first words of its body for a document that has none."""
    titles = _collapse_spaces(titles)
    opening = _collapse_spaces(bodies.str.slice(0, 10 * _OPENING_LENGTH).zip_with(titles == "", titles))
    shortened = opening.str.slice(0, _OPENING_LENGTH).str.replace(r" \S{0,15}$", "") + "…"
    return titles.zip_with(titles != "", opening.zip_with(opening.str.len_chars() <= _OPENING_LENGTH, shortened))


def _collapse_spaces(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(r"\s{2,}|[\s--[ ]]", " ").str.strip_chars()


def as_prose(cells: pl.Series) -> pl.Series:
    """Return a column as text. A list of strings is one of paragraphs."""
    return cells.list.join("\n") if cells.dtype == pl.List(pl.String) else as_text(cells)


def join_parts(parts: Sequence[pl.Series]) -> pl.Series:
    """Join each document's parts with an empty line between them."""
    if len(parts) == 1:
        return parts[0].fill_null("")
    return pl.DataFrame([part.alias(str(i)) for i, part in enumerate(parts)]).select_seq(_JOINED).to_series()
