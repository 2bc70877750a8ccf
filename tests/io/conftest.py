import pytest

from somatlas.io.tables.read import read_table


@pytest.fixture
def read(tmp_path):
    """Save text or bytes under a name, and read the file back as a table."""

    def save_and_read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return save_and_read
