"""Telling whether two machines run the same somatlas. Two clones may differ though their versions are equal."""

import hashlib
from functools import cache
from pathlib import Path

import somatlas


@cache
def digest_package(folder: Path = Path(somatlas.__file__).parent) -> str:
    """Return a short digest of the Python sources under `folder`, whatever their line ends."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.py")):
        digest.update(name.encode() + b"\0" + (folder / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def describe_release() -> str:
    """Return the version and the digest of this installation, as in ``1.2.0 (source 3fa85f64c571)``."""
    return f"{somatlas.__version__} (source {digest_package()})"
