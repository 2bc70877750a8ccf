"""The damaged files that each reader is given. A case is a description, and a function that tries the file."""

import json
import zipfile
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from fuzz.mutations import damaged_bytes, damaged_fields, places, replaced, stand_ins, stretched
from fuzz.parsers import atlases, cells, documents, options, recordings, tables
from scipy.sparse import csr_array
from stored import kinds
from stored.questions import FILES, answers, expected, rows_of

import somatlas as sa
from somatlas import io
from somatlas.io.archive import read_archive, write_archive
from somatlas.io.read import load_table, read_table

DAMAGED = Path("damaged")


def models(rng):
    seen = set()
    for name, path in FILES.items():
        state, ask = read_archive(path), partial(_ask, expected(name)[0])
        yield from _changed_values(name, state, _store, ask, seen)
        for _ in range(20):
            yield f"{name}, bytes", partial(_try, DAMAGED.write_bytes, damaged_bytes(path.read_bytes(), rng), ask)
        with zipfile.ZipFile(path) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
        for member, content in members.items():  # with the right checksums, so that the damage gets further
            yield f"{name}, no {member}", partial(_try, _zip, members | {member: None}, ask)
            for _ in range(3):
                changed = members | {member: damaged_bytes(content[:128], rng) + content[128:]}
                yield f"{name}, the start of {member}", partial(_try, _zip, changed, ask)


def checkpoints(rng):
    for kind in (sa.SOM, sa.OnlineSOM, sa.ContradictionSOM):
        fit = partial(_resume, kind)
        yield from _changed_values(kind.__name__, _interrupted(kind), _store, fit, set())


def edits(rng):
    rows = kinds.table(30, 0)
    atlas = partial(sa.Atlas, kinds.small(n_epochs=1), n_clusters=3)
    of_map = atlas().fit(rows)._report.edits.to_dict()
    of_map["clusters"] = [{"name": "Joined", "from": [0, 2]}, {"name": "", "from": [1]}]
    of_tree = sa.TreeAtlas(3, edits=kinds.TREE_EDITS).fit(rows)._report.edits.to_dict()
    of_tree["edits"] += [{"do": "split", "cluster": 0, "into": np.eye(2, 8).tolist()}]

    def fit(make):
        make(edits=DAMAGED).fit(rows).save("edited.somatlas")
        sa.load("edited.somatlas").to_html()

    for name, content, make in (("map", of_map, atlas), ("tree", of_tree, partial(sa.TreeAtlas, 3))):
        yield from _changed_values(name, content, _dump, partial(fit, make), set(), arrays=False)
        for damage in (damaged_bytes, damaged_fields) * 50 + (stretched,) * 20:
            changed = damage(json.dumps(content).encode(), rng)
            yield f"{name}, {changed[:600]}", partial(_try, DAMAGED.write_bytes, changed, partial(fit, make))


def exchange(rng):
    rows, names = kinds.X[:4, :2], ["a", "b"]
    codebook = io.Codebook(rows, (2, 2), "rectangular", names=names)
    io.write_dat("a.dat", rows, names=names, labels=list("pqrs"), weights=[1, 2, 3, 4], fixed=np.ones((4, 2)))
    io.write_lrn("a.lrn", rows, names=names, ignored={"note": list("pqrs")})
    io.write_cod("a.cod", codebook), io.write_wts("a.wts", codebook), io.write_cls("a.cls", list("pqpq"))
    io.write_bm("a.bm", [0, 1, 2, 3], (2, 2)), io.write_umx("a.umx", rows)
    io.write_somoclu("dense.somoclu", rows), io.write_somoclu("sparse.somoclu", csr_array(rows.clip(0)))

    def read(path, content):
        (damaged := DAMAGED.with_suffix(path.suffix)).write_bytes(content)
        if path.suffix in (".dat", ".lrn"):
            with suppress(ValueError):
                read_table(damaged)
        found = getattr(io, f"read_{path.suffix[1:]}")(damaged)
        if isinstance(found, io.Codebook):
            found.to_map(sa.SOM).u_matrix()

    for path in sorted([*Path().glob("a.*"), *Path().glob("*.somoclu")]):
        for damage in (damaged_bytes, damaged_fields, damaged_fields) * 300 + (stretched,) * 30:
            changed = damage(path.read_bytes(), rng)
            yield f"{path}, {changed[:300]}", partial(read, path, changed)


TARGETS = {
    target.__name__: target
    for target in (models, checkpoints, edits, exchange, tables, cells, atlases, recordings, options, documents)
}


def _changed_values(name, tree, write, use, seen, arrays=True):
    """What several files or the items of a list have alike is changed only once."""

    def attempt(path, other):
        _try(write, replaced(tree, path, other), use)

    for path, value in places(tree):
        keys = [key for key in path if isinstance(key, str)]
        alike = (
            *keys[-2:],
            path[-1] == keys[-1],
            type(value),
            name.partition("-")[0] * (len(keys) == 1 or path[0] == "history"),
        )
        if path[0] == "summary" and len(path) > 2 + name.startswith("atlas"):  # only a page reads so far into it
            continue
        if alike not in seen or not arrays or (path[0] == "metric" and isinstance(value, np.ndarray)):
            seen.add(alike)
            for number, other in enumerate(stand_ins(value, arrays)):
                shown = f"{other.dtype}{other.shape}" if isinstance(other, np.ndarray) else ascii(other)[:30]
                yield f"{name}, {path} = {shown} (no. {number})", partial(attempt, path, other)


def _try(write, content, use):
    write(content)
    use()


def _store(state):
    write_archive(DAMAGED, state, force=True)


def _dump(content):
    DAMAGED.write_text(json.dumps(content))


def _zip(members):
    with zipfile.ZipFile(DAMAGED, "w") as archive:
        for member, content in members.items():
            if content is not None:
                archive.writestr(member, content)


def _ask(given):
    model = sa.load(DAMAGED)
    answers(model, given)
    getattr(model, "converged_", None)
    if isinstance(model, sa.Study | sa.Forecast):  # as `somatlas assign` does
        model._assign(load_table(rows_of(given)), None, None)
    if isinstance(model, sa.Atlas | sa.TreeAtlas):
        model.to_html()
    model.save("again.somatlas")


def _resume(kind):
    som = kinds.small(kind, n_epochs=4, tol=1e-9, checkpoint=DAMAGED).fit(kinds.X)
    assert som.codebook_.shape == (12, 4)
    som.save("again.somatlas")
    answers(sa.load("again.somatlas"), "rows")


def _interrupted(kind):
    """The checkpoint of a fit after its second pass."""
    states = []
    DAMAGED.unlink(missing_ok=True)
    with patch("somatlas.estimators.checkpoint.write_archive", lambda _, state: states.append(deepcopy(state))):
        _resume(kind)
    _store(states[1])
    return read_archive(DAMAGED)
