import numpy as np
import pytest

from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.encode.encoder import prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.io.read import load_table


@pytest.fixture
def partition():
    """Read a table, and put its rows into the given clusters, or all into one."""

    def make(source, clusters=None, **options):
        table = load_table(source)
        encoded = prepare(table, ColumnOptions(**options))
        clusters = np.zeros(table.frame.height, int) if clusters is None else np.asarray(clusters, int)
        return Partition.of(encoded.features, clusters, clusters.max() + 1, encoded.weights)

    return make
