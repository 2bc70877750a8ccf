"""The edits that the page saves: a number of clusters, which of them are merged, and their names."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from somatlas.atlas.describe.histograms import membership
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.estimators.clustering.patches import centres_of
from somatlas.io.words import counted, quoted, tidy

_FORMAT, VERSION, _MOST_BYTES = "somatlas edits", 1, 10_000_000


@dataclass(frozen=True)
class Edits:
    """Cluster i is made of the clusters `parts[i]` of the cut that `key` marks. `names[i]` may be empty."""

    key: str
    parts: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]

    @classmethod
    def none(cls, key: str, count: int) -> "Edits":
        """Return the edits that change nothing."""
        return cls(key, tuple((k,) for k in range(count)), ("",) * count)

    @property
    def count(self) -> int:
        """The number of clusters before any were merged."""
        return sum(map(len, self.parts))

    def merged(self) -> np.ndarray:
        """Return the cluster that each cluster of the cut ends up in."""
        merged = np.empty(self.count, np.intp)
        for k, own in enumerate(self.parts):
            merged[list(own)] = k
        return merged

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the file."""
        clusters = [{"name": name, "from": list(own)} for name, own in zip(self.names, self.parts, strict=True)]
        return {"format": _FORMAT, "version": VERSION, "map": self.key, "count": self.count, "clusters": clusters}


def cut_key(columns: Sequence[str], hits: np.ndarray, labels: np.ndarray) -> str:
    """Mark one clustering of one map. The codebook is left out, since its last digits differ between machines."""
    content = json.dumps(sorted(columns)).encode() + np.stack([hits, labels]).astype("<i8").tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def apply_edits(
    edits: Edits,
    clustering: SOMClustering,
    columns: Sequence[str],
    hits: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray | None,
) -> SOMClustering:
    """Return the clustering of the same map that the edits ask for, or raise if they were made on another."""
    count = edits.count
    if count > clustering.max_clusters_ or cut_key(columns, hits, clustering.unit_labels_for(count)) != edits.key:
        raise ValueError(
            "The edits were made on another map. They need the same rows, options and seed: "
            'the page gives the command under "About this page".'
        )
    edited = clone(clustering).set_params(som=FrozenEstimator(clustering.som_), n_clusters=count)
    edited.fit(features, sample_weight=weights).set_params(som=clustering.som)
    sizes = np.bincount(edited.labels_ + 1, weights, count + 1)[1:]
    merged, edited.n_clusters_ = edits.merged(), len(edits.parts)
    edited.cluster_centers_ = centres_of(merged, edited.cluster_centers_, sizes, edited.n_clusters_)
    edited.unit_labels_, edited.labels_ = merged[edited.unit_labels_], np.append(merged, -1)[edited.labels_]
    return edited


def recut(
    clustering: SOMClustering, count: int, units: np.ndarray, features: np.ndarray, weights: np.ndarray | None
) -> None:
    """Give a fitted clustering another number of clusters, without searching for its rows' `units` again."""
    clustering.unit_labels_, clustering.n_clusters_ = clustering.unit_labels_for(count), count
    clustering.labels_ = clustering._clusters_of(units)
    members = membership(clustering.labels_, count, weights)
    clustering.cluster_centers_ = (members.astype(features.dtype) @ features) / members.sum(axis=1)[:, None]


def read_edits(source: str | os.PathLike[str] | Mapping[str, Any]) -> Edits:
    """Read and check an edits file, or its content."""
    with faults_named(source):
        return _checked(content_of(source, _FORMAT, "a map's"))


@contextmanager
def faults_named(source: Any) -> Iterator[str]:
    """The context in which edits are read. It yields the words that name their file, if they have one."""
    where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
    try:
        yield where
    except ValueError as error:
        raise ValueError(f"Cannot use the edits{where}: {error}.") from error


def content_of(source: Any, file_format: str, whose: str) -> Mapping[str, Any]:
    """Return the content of a file of edits, or `source` if it is one already, checked to be of this format."""
    content = _read_json(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not isinstance(content, Mapping) or content.get("format") != file_format:
        raise ValueError(f'it is not what the button "Save edits" on {whose} page writes')
    if content.get("version") != VERSION:
        raise ValueError(f'its "version" is not the number {VERSION}, the only one that this somatlas reads')
    return content


def _read_json(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {_MOST_BYTES // 10**6} MB")
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON (line {error.lineno}: {error.msg})") from error
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text. Save it as that") from error
    except RecursionError:
        return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"it gives {quoted(key)} twice")
        entries[key] = value
    return entries


def _checked(content: Mapping[str, Any]) -> Edits:
    key, count, clusters = content.get("map"), content.get("count"), content.get("clusters")
    if not isinstance(key, str) or type(count) is not int or count < 1 or not isinstance(clusters, list):
        raise ValueError('it needs a text "map", a whole number "count" of 1 or more, and a list "clusters"')
    parts, names = [], []
    for k, cluster in enumerate(clusters):
        entries = cluster if isinstance(cluster, Mapping) else {}
        own, name = entries.get("from"), entries.get("name", "")
        if not (own and isinstance(own, list) and isinstance(name, str)) or entries.keys() - {"name", "from"}:
            raise ValueError(f'cluster {k} needs a list "from" of clusters, may have a text "name", and nothing else')
        if strangers := [part for part in own if type(part) is not int or not 0 <= part < count]:
            raise ValueError(f"there is no cluster {quoted(strangers[0])} among {counted(count, 'cluster')}")
        parts.append(tuple(own))
        names.append(tidy(name.encode(errors="replace").decode()))  # JSON can spell half a character
    listed = [part for own in parts for part in own]
    if len(listed) != count or len(set(listed)) != count:
        raise ValueError(f'each of the clusters 0 to {count - 1} must stand in exactly one list "from"')
    return Edits(key, tuple(parts), tuple(names))
