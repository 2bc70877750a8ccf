import pytest


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "given").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "given"

    return save
