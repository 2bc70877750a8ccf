"""The page of a map of documents: what it shows beyond a table's page, and how it carries so much text."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.page.content import FileWriter, Page, RenderedPage
from somatlas.page.html_file import MAP_SCRIPTS, MAP_STYLES, render_document
from somatlas.page.pack import pack
from somatlas.page.side_files import make_writers

MAX_TEXT_BYTES = 12_000_000  # in the page itself
# The scripts unpack one block at a time, when they need it.
_TEXT_BLOCK_BYTES, _INDEX_BLOCK_ENTRIES = 500_000, 250_000
_MAX_COUNT = 20
_STYLES = (*MAP_STYLES, "documents.css", "timeline.css", "print.css")
_SCRIPTS = (
    *MAP_SCRIPTS,
    "names.js",
    "library.js",
    "finder.js",
    "markdown.js",
    "reader.js",
    "timeline.js",
    "documents.js",
)


@dataclass
class Filter:
    """A column to filter by: a value of some `kind` for each document, or for each `lengths` indices of `names`."""

    title: str
    values: np.ndarray
    names: Sequence[str] | None = None
    lengths: np.ndarray | None = None
    kind: str = "category"
    unit: str = ""


@dataclass
class Collection:
    """What the page always has at hand of each document. Those of a unit follow each other, most typical first."""

    titles: pl.Series
    titled: np.ndarray  # 0 where the title is only the text's first words
    numbers: np.ndarray
    units: np.ndarray
    typicality: np.ndarray  # within its cluster
    facets: Sequence[Filter]
    fields: Sequence[str]  # the names of the cells in `Texts`
    title_name: str  # of their columns, or the words that stand for those
    text_name: str
    word: str  # the patterns by which the documents were split into words
    invisible: str
    runs: Sequence[tuple[str, str, int]]


@dataclass
class Texts:
    """What it takes to read a document: its body, its other cells, and those `alike`, with their cosines in percent."""

    bodies: pl.Series
    cells: Sequence[pl.Series]
    alike: np.ndarray
    cosines: np.ndarray

    def count_bytes(self) -> np.ndarray:
        return np.array([part.str.len_bytes() + 1 for part in (self.bodies, *self.cells)], np.int64).sum(axis=0)

    def make_key(self) -> str:
        hashes = [part.hash().to_numpy() for part in (self.bodies, *self.cells)]
        return hashlib.sha256(b"".join(array.tobytes() for array in (*hashes, self.alike))).hexdigest()[:16]

    def take_span(self, start: int, stop: int) -> "Texts":
        span = slice(start, stop)
        return Texts(self.bodies[span], [column[span] for column in self.cells], self.alike[span], self.cosines[span])


@dataclass
class WordIndex:
    """How often each document has each of the `words`. The forms of one word share a number in `forms`."""

    words: pl.Series
    forms: np.ndarray
    counts: csr_array  # (documents, words)


@dataclass
class DocumentPage(Page):
    """`regions` has the words for the `whole`, the named `levels`, and the `unit_names` and `unit_words`."""

    regions: object = None
    method: str = ""
    fit: Sequence[str] = ()  # how large the map is, and how good
    collection: Collection | None = None
    texts: Texts | None = None
    index: WordIndex | None = None

    def render(self, folder: str | None = None) -> RenderedPage:
        """Return the page, and a writer for each file of texts that goes into a `folder` of that name beside it.

        Without a folder, texts that are too large for the page are cut short.
        """
        data: dict[str, Any] = vars(self.data) | {
            "regions": self.regions,
            "collection": self.collection,
            "noun": "document",
        }
        blocks: dict[str, str] = {}
        writers: dict[str, FileWriter] = {}
        cut = 0
        if (texts := self.texts) is not None and self.index is not None:
            too_large = texts.count_bytes().sum() > MAX_TEXT_BYTES
            if too_large and folder is None:
                texts, cut = _cut_short(texts)
            starts = _split_into_blocks(texts.count_bytes() + 50, _TEXT_BLOCK_BYTES)
            parts = [texts.take_span(*span) for span in pairwise(starts)]
            word_starts, index = _pack_index(self.index)
            blocks = {f"index-{i}": block for i, block in enumerate(index)}
            blocks["words"] = pack(
                {
                    "words": self.index.words,
                    "forms": np.diff(self.index.forms.astype(np.int64), prepend=0),
                    "starts": word_starts,
                    "lengths": self.index.counts.sum(axis=1),
                }
            )
            data["texts"] = {"starts": starts, "cut": cut}
            if too_large and folder is not None:
                key = texts.make_key()
                data["texts"] |= {"folder": folder, "key": key}
                writers = make_writers(key, [partial(vars, part) for part in parts])
            else:
                blocks |= {f"texts-{i}": pack(part) for i, part in enumerate(parts)}
        context: dict[str, Any] = {"page": self, "blocks": blocks, "folder": writers and folder, "cut": cut}
        html = render_document(
            "documents.html", self.title, _STYLES, _SCRIPTS, data, loads_scripts=bool(writers), **context
        )
        return RenderedPage(html, self.contents, writers)


def _cut_short(texts: Texts) -> tuple[Texts, int]:
    """Return the texts cut to the greatest length at which they fit into the page, and that length."""
    length = 2**20
    while length > 1 and texts.count_bytes().sum() > MAX_TEXT_BYTES:
        length = length * 3 // 4
        texts = replace(
            texts,
            bodies=texts.bodies.str.slice(0, length),
            cells=[column.str.slice(0, length) for column in texts.cells],
        )
    return texts, length


def _split_into_blocks(sizes: np.ndarray, max_size: int) -> list[int]:
    before = np.cumsum(sizes) - sizes
    return [0, *(np.flatnonzero(np.diff(before // max_size)) + 1).tolist(), len(sizes)]


def _pack_index(index: WordIndex) -> tuple[list[int], Iterator[str]]:
    """Pack each word's posting list by delta coding: as the gaps between its documents' numbers.

    A gap takes one byte of `near`. Where that is 255, the rest of it is in `low` and `high`. Each of the three has an
    even distribution of its own, which a Huffman code packs to about its entropy. `counts` are the term frequencies,
    up to the point beyond which BM25 hardly tells them apart.
    """
    columns = index.counts.tocsc()
    starts = _split_into_blocks(np.diff(columns.indptr), _INDEX_BLOCK_ENTRIES)

    def pack_block(start: int, stop: int) -> str:
        bounds = columns.indptr[start : stop + 1]
        documents, lengths = columns.indices[bounds[0] : bounds[-1]], np.diff(bounds)
        gaps, firsts = np.diff(documents, prepend=0), (bounds[:-1] - bounds[0])[lengths > 0]
        gaps[firsts] = documents[firsts]
        high, low = np.divmod(gaps[gaps >= 255] - 255, 256)
        planes = {"near": np.minimum(gaps, 255).astype(np.uint8), "low": low.astype(np.uint8), "high": high}
        counts = np.minimum(columns.data[bounds[0] : bounds[-1]], _MAX_COUNT).astype(np.uint8)
        return pack({"lengths": lengths, "counts": counts, **planes}, repeats=False)

    return starts, (pack_block(*span) for span in pairwise(starts))
