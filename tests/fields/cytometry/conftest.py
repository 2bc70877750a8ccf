"""FCS files that are written by hand, as the standard describes them, and simulated blood."""

import numpy as np
import pytest

pytest.importorskip("flowio")

DETECTORS = ["FSC-A", "FITC-A", "PE-A", "APC-A", "Time"]
MARKERS = ["", "CD3", "CD4", "CD19", ""]
SPILL = np.array([[1, 0.3, 0.02], [0.05, 1, 0.2], [0, 0.1, 1]])


def _write_fcs(path, values, detectors=DETECTORS, markers=MARKERS, *, version="3.1", data=None, **keywords):
    """A keyword of None is left out. `data` are the events' bytes, in place of little-endian floats."""
    data = np.asarray(values, "<f4").tobytes() if data is None else data
    text = {"PAR": len(detectors), "TOT": len(values), "MODE": "L", "DATATYPE": "F", "BYTEORD": "1,2,3,4"}
    text |= {"NEXTDATA": 0, "BEGINDATA": 4096, "ENDDATA": 4095 + len(data)}
    for n, (detector, marker) in enumerate(zip(detectors, markers, strict=True), 1):
        text |= {f"P{n}N": detector, f"P{n}B": 32, f"P{n}E": "0,0", f"P{n}R": 262144, f"P{n}S": marker or None}
    pairs = ((key, str(value).replace("/", "//")) for key, value in (text | keywords).items() if value is not None)
    segment = ("/" + "".join(f"${key}/{value}/" for key, value in pairs)).encode()
    header = f"FCS{version}    {58:8}{57 + len(segment):8}{4096:8}{4095 + len(data):8}{0:8}{0:8}".encode()
    path.write_bytes((header + segment).ljust(4096) + data)
    return path


def _draw_blood(n=1500, shares=(0.5, 0.3, 0.2), seed=0):
    """Compensated events of CD4 T cells, other T cells and B cells, and each one's kind."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, n, p=shares)
    bright = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1]])[kinds] * rng.lognormal(9, 0.3, (n, 3))
    return np.c_[rng.normal(8e4, 1e4, n), rng.normal(bright, 60), np.arange(n)].astype(np.float32), kinds


def _write_raw(path, values, **keywords):
    """Write compensated events as an instrument records them, with their spill and its matrix."""
    raw = np.c_[values[:, :1], values[:, 1:4] @ SPILL, values[:, 4:]]
    return _write_fcs(path, raw, **{"SPILLOVER": _spell_spill()} | keywords)


def _spell_spill():
    return ",".join(["3", *DETECTORS[1:4], *map(str, SPILL.ravel())])


@pytest.fixture(scope="session")
def write_fcs():
    return _write_fcs


@pytest.fixture(scope="session")
def write_raw():
    return _write_raw


@pytest.fixture(scope="session")
def draw_blood():
    return _draw_blood


@pytest.fixture(scope="session")
def spill():
    return SPILL, _spell_spill()


@pytest.fixture(scope="session")
def experiment(tmp_path_factory):
    """Four donors, whose B cells go from 10% to 40%. Returns the files and their sheet."""
    folder, lines, files = tmp_path_factory.mktemp("experiment"), ["file,condition,donor"], []
    for i, (condition, shares) in enumerate([("control", (0.7, 0.2, 0.1)), ("treated", (0.45, 0.15, 0.4))] * 4):
        files.append(_write_raw(folder / f"s{i}.fcs", _draw_blood(400 + 50 * i, shares, i)[0]))
        lines.append(f"s{i},{condition},D{i // 2}")
    (folder / "samples.csv").write_text("\n".join(lines))
    return files, folder / "samples.csv"
