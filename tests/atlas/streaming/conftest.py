import pytest

from somatlas.atlas.streaming import packing
from somatlas.io.streaming import large, pieces


@pytest.fixture
def run(run, monkeypatch):
    """Run the command in an empty folder, with pieces, chunks and samples so small that 3,000 rows are many."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 5000)
    monkeypatch.setattr(pieces, "PIECE_CELLS", 5000)
    monkeypatch.setattr(packing, "CHUNK_VALUES", 10_000)
    monkeypatch.setattr(large, "SAMPLE_ROWS", 600)
    monkeypatch.setattr(large, "MOST_DISTINCT", 40)
    return run
