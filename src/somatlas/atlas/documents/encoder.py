"""How documents become vectors, and the record that does the same to new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.io.documents import TEXT, TITLE, Documents, load_documents
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import quoted
from somatlas.text.embeddings import Embedder, GivenVectors, read_vectors
from somatlas.text.latent import LatentSpace, directions
from somatlas.text.tokens import filled

Space = LatentSpace | Embedder | GivenVectors
_SPACES: dict[str, Any] = {"words": LatentSpace, "model": Embedder, "vectors": GivenVectors}
_JOINED = pl.concat_str(pl.when(pl.all() != "").then(pl.all()), separator="\n\n", ignore_nulls=True)


@dataclass(frozen=True, kw_only=True)
class TextEncoder(TableEncoder):
    """A document is its `title` column, if there is one, followed by its `text` columns. None of them is a feature."""

    title: str | None
    text: tuple[str, ...]
    space: Space

    lacking: ClassVar[str] = "with no text, or no word that the map knows"

    @property
    def names(self) -> list[str]:
        return [*([] if self.title is None else [self.title]), *self.text]

    @property
    def feature_names(self) -> list[str]:
        return [f"dimension_{i}" for i in range(self.space.width)]

    def read(self, source: Any, **reading: Any) -> Table:
        return load_documents(source, self.text, **reading)

    def apply(
        self,
        table: Table,
        decimal: str | None = None,
        dates: str | None = None,
        *,
        vectors: Any = None,
        embed: Any = None,
    ) -> tuple[np.ndarray, list[str]]:
        """Return the vectors of new documents. Their own `vectors` save the work, and `embed` names the model."""
        if embed is not None:
            if not isinstance(self.space, Embedder):
                raise ValueError("The map was not made with --embed, so it takes no model.")
            self.space.use(embed)
        if vectors is not None:
            if isinstance(self.space, LatentSpace):
                raise ValueError("The map was made from the documents' words, so --vectors does not apply.")
            return directions(read_vectors(vectors, table.frame.height, self.space.width)), []
        titles, bodies = self.parts(table)
        untitled = self.title is not None and not isinstance(table, Documents) and table.find(self.title) is None
        notes = [f"There is no column {quoted(self.title)}, so the documents count as having no title."] * untitled
        return directions(self.space.encode(joined([titles, bodies]))), notes

    def parts(self, table: Table) -> tuple[pl.Series, pl.Series]:
        """Return the title and the body of each of the table's documents."""
        if isinstance(table, Documents):
            # A file's name stands in for its title, which a map that was made without titles has no use for.
            return document_parts(table, None if self.title is None else table.find(TITLE), [TEXT])
        found = table.require_all(self.text, "text in the column")
        return document_parts(table, None if self.title is None else table.find(self.title), found)

    def to_state(self) -> dict[str, Any]:
        return {"title": self.title, "text": list(self.text), "space": self.space.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "TextEncoder":
        title, text = state["title"], tuple(state["text"])
        if not (text and all(isinstance(name, str) for name in text) and isinstance(title, str | None)):
            raise ValueError("its columns of text are not valid")
        return cls((), (), title=title, text=text, space=_SPACES[state["space"]["kind"]].from_state(state["space"]))


def document_parts(table: Table, title: str | None, text: Sequence[str]) -> tuple[pl.Series, pl.Series]:
    """Return the titles and the bodies in these columns, with an empty text for a gap."""
    bodies = joined([prose(table.cells(name)) for name in text])
    titles = pl.Series([""] * len(bodies), dtype=pl.String) if title is None else filled(prose(table.cells(title)))
    return titles, bodies


def prose(cells: pl.Series) -> pl.Series:
    """Return a column as text. A list of strings is one of paragraphs."""
    return cells.list.join("\n") if cells.dtype == pl.List(pl.String) else as_text(cells)


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    """Join each document's parts with an empty line between them."""
    if len(parts) == 1:
        return filled(parts[0])
    return pl.DataFrame([part.alias(str(i)) for i, part in enumerate(parts)]).select_seq(_JOINED).to_series()
