"""The edits that a page saves: the file that maps and trees share, and a map's count, merges and names."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from somatlas.errors import InputError
from somatlas.estimators.clustering.cut import Levels
from somatlas.io.words import counted, quoted, tidy

EditsSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
VERSION = 1
_CONSENSUS_MARK = "consensus-"
_FORMAT, _MAX_BYTES = "somatlas edits", 10_000_000


@dataclass(frozen=True)
class MapEdits:
    """Cluster i is made of the clusters `parts[i]` of the clustering that `key` marks. `names[i]` may be empty.

    Two fields only pass from one page to the next: `part_names`, which the `count` clusters had before any merge, and
    `others`, the edits at the slider's other counts.
    """

    key: str
    parts: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]
    part_names: tuple[str, ...] = ()
    others: tuple["MapEdits", ...] = ()

    @classmethod
    def unmerged(cls, key: str, names: Sequence[str]) -> Self:
        """Return the edits that only give these names."""
        return cls(key, tuple((k,) for k in range(len(names))), tuple(names))

    @classmethod
    def read(cls, source: EditsSource) -> Self:
        """Read and check an edits file, or its content."""
        with reading_edits(source):
            content = read_content(source, _FORMAT, "map")
            others = content.get("others", [])
            if not isinstance(others, list) or not all(isinstance(other, Mapping) for other in others):
                raise InputError('"others" must be a list of the edits at other counts')
            return replace(cls._read_count(content), others=tuple(map(cls._read_count, others)))

    @classmethod
    def _read_count(cls, content: Mapping[str, Any]) -> Self:
        key, count, clusters = content.get("map"), content.get("count"), content.get("clusters")
        if not isinstance(key, str) or type(count) is not int or count < 1 or not isinstance(clusters, list):
            raise InputError('it needs a text "map", a whole number "count" of 1 or more, and a list "clusters"')
        entries = [_check_cluster(k, cluster, count) for k, cluster in enumerate(clusters)]
        all_parts = [part for parts, _ in entries for part in parts]
        if len(all_parts) != count or len(set(all_parts)) != count:
            raise InputError(f'each of the clusters 0 to {count - 1} must stand in exactly one list "from"')
        part_names = content.get("part_names", [])
        is_list = isinstance(part_names, list) and len(part_names) in (0, count)
        if not (is_list and all(isinstance(name, str) for name in part_names)):
            raise InputError(f'"part_names" must be a list of {counted(count, "text")}')
        parts, names = zip(*entries, strict=True)
        return cls(key, parts, names, tuple(map(clean_name, part_names)))

    @property
    def count(self) -> int:
        """The number of clusters before any were merged."""
        return sum(map(len, self.parts))

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the file."""
        others = {"others": [other._write_count() for other in self.others]} if self.others else {}
        return {"format": _FORMAT, "version": VERSION} | self._write_count() | others

    def _write_count(self) -> dict[str, Any]:
        clusters = [{"name": name, "from": list(parts)} for name, parts in zip(self.names, self.parts, strict=True)]
        part_names = {"part_names": list(self.part_names)} if self.part_names else {}
        return {"map": self.key, "count": self.count, "clusters": clusters} | part_names

    @property
    def is_of_consensus(self) -> bool:
        """Whether they were made on clusters of the method "consensus", which the first release did not have."""
        return self.key.startswith(_CONSENSUS_MARK)

    def relabel(self, levels: Levels) -> np.ndarray:
        """Return each unit's cluster after the edits."""
        if self.count > len(levels.sizes):
            raise make_mismatch_error("map")
        return self.merge(levels.label_units(self.count))

    def merge(self, labels: np.ndarray) -> np.ndarray:
        """Return the cluster that each of these `labels`, which lie below `count`, has become."""
        merged = np.empty(self.count, np.intp)
        for k, parts in enumerate(self.parts):
            merged[list(parts)] = k
        return merged[labels]


def make_key(columns: Sequence[str], hits: np.ndarray, labels: np.ndarray, is_consensus: bool = False) -> str:
    """Hash one clustering of one map. The codebook is left out, since its last digits differ between machines."""
    content = json.dumps(sorted(columns)).encode() + np.stack([hits, labels]).astype("<i8").tobytes()
    return (_CONSENSUS_MARK if is_consensus else "") + hashlib.sha256(content).hexdigest()[:16]


def make_mismatch_error(model: str) -> InputError:
    """Return the error for edits whose key is not that of this `model`, a "map" or a "tree"."""
    return InputError(
        f"The edits were made on another {model}. They need the same rows, options and seed: "
        'the page gives the command under "About this page". To make them without training again, '
        "give them to somatlas assign, with the model.somatlas beside that page and the same table."
    )


def clean_name(name: str) -> str:
    """Return a cluster's name as it is shown. JSON can spell half a character."""
    return tidy(name.encode(errors="replace").decode())


@contextmanager
def reading_edits(source: object) -> Iterator[str]:
    """Name the file in any error in the edits. Yields the words that name it, which are none for other sources."""
    where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
    try:
        yield where
    except InputError as error:
        raise InputError(f"Cannot use the edits{where}: ", error.message, ".") from error


def read_content(source: object, file_format: str, model: str) -> Mapping[str, Any]:
    """Return the content of a file of edits, or `source` if it is that already, checked to be of this format."""
    content = _read_json(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not isinstance(content, Mapping) or content.get("format") != file_format:
        raise InputError(f'it is not what the button "Save edits" on a {model}\'s page writes')
    if content.get("version") != VERSION:
        raise InputError(f'its "version" is not the number {VERSION}, the only one that this somatlas reads')
    return content


def _read_json(path: Path) -> object:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise InputError(f"it is larger than the limit of {_MAX_BYTES // 10**6} MB")
    try:
        return json.loads(content, object_pairs_hook=_refuse_repeated_keys)
    except json.JSONDecodeError as error:
        raise InputError(f"it is not valid JSON (line {error.lineno}: {error.msg})") from error
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text. Save it as that") from error
    except InputError:
        raise
    except (RecursionError, ValueError):  # nested too deeply, or an integer of thousands of digits
        return None


def _refuse_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    entries: dict[str, object] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"it gives {quoted(key)} twice")
        entries[key] = value
    return entries


def _check_cluster(k: int, cluster: object, count: int) -> tuple[tuple[int, ...], str]:
    """Return the parts and the name in one entry of "clusters"."""
    entries = cluster if isinstance(cluster, Mapping) else {}
    parts, name = entries.get("from"), entries.get("name", "")
    if not (parts and isinstance(parts, list) and isinstance(name, str)) or entries.keys() - {"name", "from"}:
        raise InputError(f'cluster {k} needs a list "from" of clusters, may have a text "name", and nothing else')
    if unknown := [part for part in parts if type(part) is not int or not 0 <= part < count]:
        raise InputError(f"there is no cluster {quoted(unknown[0])} among {counted(count, 'cluster')}")
    return tuple(parts), clean_name(name)
