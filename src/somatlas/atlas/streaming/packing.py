"""The features of a streamed table on disk, with one number for a category where the map needs one for each level."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from somatlas._core.data.engines.chunks import Chunks, scale_for
from somatlas._core.data.engines.stream import Stream
from somatlas._core.devices.cpu import Block
from somatlas.atlas.encode.columns import BLOCK_ROWS, Category
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder
from somatlas.io.streaming.spool import Spool, SpooledArray

CHUNK_VALUES, _MOST_CHUNK_ROWS = 2**23, 2**18


@dataclass(frozen=True)
class Packing:
    """Rows as records with the fields ``numbers`` and ``codes``, and ``weight``, ``label`` and ``groups`` if any.

    The numbers are encoded, and in the order of their features.
    """

    preparation: TableEncoder
    weight_factor: float = 1.0

    def pack(self, rows: EncodedTable) -> np.ndarray:
        numbers, codes = self.preparation.numbers, self.preparation.codes
        given = {"weight": rows.weights} | {
            name: found.values
            for name, found in (("label", rows.label), ("groups", rows.groups))
            if found is not None and isinstance(found.column, Category)
        }
        beside = {name: values for name, values in given.items() if values is not None}
        fields: list[Any] = [("numbers", self.preparation.dtype, (len(numbers),)), ("codes", np.int32, (len(codes),))]
        records = np.empty(len(rows.values[0]), fields + [(name, values.dtype) for name, values in beside.items()])
        ranks = np.argsort(np.argsort(self.preparation.starts[numbers]))
        self.preparation.quantities.encode([rows.values[i] for i in numbers], records["numbers"], ranks)
        for j, i in enumerate(codes):
            records["codes"][:, j] = rows.values[i]
        for name, values in beside.items():
            records[name] = values
        return records

    def unpack(self, records: np.ndarray) -> Block:
        """Return what `TableEncoder.encode` would, and the weights on the scale that an engine expects."""
        preparation, weights = self.preparation, field(records, "weight")
        weights = None if weights is None else weights * self.weight_factor
        if not preparation.codes:
            return Block(np.ascontiguousarray(records["numbers"]), weights)
        features = np.zeros((len(records), preparation.width), preparation.dtype)
        places = np.sort(preparation.starts[preparation.numbers])
        for start in range(0, len(records), BLOCK_ROWS):
            block, own = features[start : start + BLOCK_ROWS], records[start : start + BLOCK_ROWS]
            block[:, places] = own["numbers"]
            preparation.encode_categories([*own["codes"].T], block)
        return Block(features, weights)


class PackedRows:
    """All the rows of a table, in chunks whose length does not depend on how the file was cut."""

    def __init__(self, preparation: TableEncoder, spool: Spool) -> None:
        self.packing, self._records = Packing(preparation), SpooledArray(spool)
        self._n_rows, self._heaviest = 0, 0.0

    def append(self, records: np.ndarray) -> None:
        self._records.append(records)
        self._n_rows += len(records)
        if (weights := field(records, "weight")) is not None and weights.max() > self._heaviest:
            self._heaviest = weights.max()
            self.packing = Packing(self.packing.preparation, scale_for(np.array([self._heaviest]), 1))

    @property
    def shape(self) -> tuple[int, int]:
        return self._n_rows, self.packing.preparation.width

    def loaders(self) -> list[Callable[[], np.ndarray]]:
        """For each chunk, the function that reads its records."""
        n_rows, width = self.shape
        length = max(1, min(_MOST_CHUNK_ROWS, CHUNK_VALUES // width))
        return [partial(self._records.read, start, min(n_rows, start + length)) for start in range(0, n_rows, length)]

    def chunks(self, client: Any = None) -> Chunks:
        """Serve the rows to a map, in this process or on the cluster of a Dask `client`."""
        loaders, unpack, dtype = self.loaders(), self.packing.unpack, np.dtype(self.packing.preparation.dtype)
        if client is None:
            heading = np.empty((0, self.shape[1]), dtype)
            return Stream(lambda: (unpack(load()) for load in loaders), self.shape, dtype, heading)
        from somatlas._core.data.engines.remote import SentChunks

        return SentChunks(client, loaders, unpack, self.shape, dtype)


def field(records: np.ndarray, name: str) -> np.ndarray | None:
    return np.ascontiguousarray(records[name]) if name in (records.dtype.names or ()) else None
