import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas.io import read_table
from somatlas.io.streaming import pieces
from somatlas.io.streaming.large import LargeTable
from somatlas.io.streaming.spool import Spool


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name, and read the file back as a table."""

    def save_and_read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return save_and_read


@pytest.fixture
def read_both_ways(read, tmp_path, monkeypatch):
    """Like `read`, and check that a stream of small pieces gives the same table. Without content, the file exists."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2048)

    def save_and_read(content, name="table.csv", **options):
        whole = read_table(tmp_path / name, **options) if content is None else read(content, name, **options)
        with Spool(tmp_path) as spool:
            streamed = LargeTable([tmp_path / name], spool, **options)
            assert_frame_equal(pl.concat(streamed.each(lambda piece, _: piece.frame)), whole.frame)
        for attribute in ("notes", "declared", "set_aside", "layout"):
            assert getattr(streamed.heading, attribute) == getattr(whole, attribute)
        return whole

    return save_and_read
