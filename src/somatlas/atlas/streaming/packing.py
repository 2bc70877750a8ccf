"""A streamed table's rows as records on disk, with one number for a category where the map needs one for each level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from somatlas._core.data.engines.chunks import Chunks, compute_weight_scale
from somatlas._core.data.engines.stream import Stream
from somatlas._core.devices.protocol import Block
from somatlas.atlas.encode.columns import BLOCK_ROWS, Category, Column, ColumnData
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder
from somatlas.io.streaming.spool import Spool, SpooledArray

if TYPE_CHECKING:
    from distributed import Client

CHUNK_VALUES, _MAX_CHUNK_ROWS = 2**23, 2**18


class PackedRows:
    """The features of all the rows, in chunks whose length does not depend on how the file was cut.

    A record has the fields ``numbers``, encoded and in the order of their features, ``codes``, and perhaps ``weight``.
    """

    def __init__(self, encoder: TableEncoder, spool: Spool) -> None:
        self._encoder, self._records, self._weights = encoder, SpooledArray(spool), SpooledArray(spool)
        self._n_rows, self._top_weight, self._is_weighted = 0, 0.0, False

    @property
    def shape(self) -> tuple[int, int]:
        return self._n_rows, self._encoder.width

    def pack(self, rows: EncodedTable) -> np.ndarray:
        """Return the records of a piece. Any thread may call it."""
        encoder = self._encoder
        fields = [("numbers", encoder.dtype, (len(encoder.numbers),)), ("codes", "int32", (len(encoder.codes),))]
        records = np.empty(len(rows.values[0]), fields if rows.weights is None else [*fields, ("weight", "f8", ())])
        ranks = np.argsort(np.argsort(encoder.starts[encoder.numbers]))
        encoder.quantities.encode([rows.values[i] for i in encoder.numbers], records["numbers"], ranks)
        for j, i in enumerate(encoder.codes):
            records["codes"][:, j] = rows.values[i]
        if rows.weights is not None:
            records["weight"] = rows.weights
        return records

    def append(self, records: np.ndarray) -> None:
        """Keep the records of the next piece."""
        self._records.append(records)
        self._n_rows += len(records)
        if (weights := _get_weights(records)) is not None:
            self._weights.append(weights)
            self._top_weight, self._is_weighted = max(self._top_weight, weights.max()), True

    def spans(self) -> list[tuple[int, int]]:
        """Return where each chunk starts and stops."""
        length = max(1, min(_MAX_CHUNK_ROWS, CHUNK_VALUES // self._encoder.width))
        return [(start, min(self._n_rows, start + length)) for start in range(0, self._n_rows, length)]

    def read(self, span: tuple[int, int]) -> Block:
        """Return a chunk as a map trains on it."""
        return self._make_unpacker()(self._records.read(*span))

    def read_weights(self, span: tuple[int, int]) -> np.ndarray | None:
        """Return a chunk's weights as the table gave them."""
        return self._weights.read(*span) if self._is_weighted else None

    def serve(self, client: "Client | None" = None) -> Chunks:
        """Serve the rows to a map, in this process or on the cluster of a Dask `client`."""
        dtype = np.dtype(self._encoder.dtype)
        if client is None:
            heading = np.empty((0, self._encoder.width), dtype)
            return Stream(lambda: map(self.read, self.spans()), self.shape, dtype, heading)
        from somatlas._core.data.engines.remote import SentChunks

        loaders = [partial(self._records.read, *span) for span in self.spans()]
        return SentChunks(client, loaders, self._make_unpacker(), self.shape, dtype)

    def _make_unpacker(self) -> "_Unpacker":
        return _Unpacker(
            self._encoder, compute_weight_scale(np.array([self._top_weight]), 1) if self._top_weight else 1.0
        )


@dataclass(frozen=True)
class _Unpacker:
    """Turns records into what `TableEncoder.encode` returns, with the weights on the scale that an engine expects."""

    encoder: TableEncoder
    weight_factor: float

    def __call__(self, records: np.ndarray) -> Block:
        encoder, weights = self.encoder, _get_weights(records)
        weights = None if weights is None else weights * self.weight_factor
        if not encoder.codes:
            return Block(np.ascontiguousarray(records["numbers"]), weights)
        features = np.zeros((len(records), encoder.width), encoder.dtype)
        numeric_features = np.sort(encoder.starts[encoder.numbers])
        for start in range(0, len(records), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            features[rows, numeric_features] = records[rows]["numbers"]
            encoder.encode_categories([*records[rows]["codes"].T], features[rows])
        return Block(features, weights)


def pack_values(columns: Sequence[ColumnData]) -> np.ndarray:
    """Return one record for each row with its true values, which the features keep only roughly."""
    values = np.array([data.values for data in columns], np.float64)
    return np.ascontiguousarray(values.T).view([("values", np.float64, (len(columns),))])[:, 0]


def unpack_values(records: np.ndarray, columns: Sequence[Column]) -> list[np.ndarray]:
    """Return each column's values in the records of `pack_values`."""
    block = np.empty((len(columns), len(records)))
    for start in range(0, len(records), 512):  # a transpose in tiles stays in the cache
        block[:, start : start + 512] = records["values"][start : start + 512].T
    pairs = zip(columns, block, strict=True)
    return [values.astype(np.int32) if isinstance(column, Category) else values for column, values in pairs]


def _get_weights(records: np.ndarray) -> np.ndarray | None:
    return np.ascontiguousarray(records["weight"]) if "weight" in (records.dtype.names or ()) else None
