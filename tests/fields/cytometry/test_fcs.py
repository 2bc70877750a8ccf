"""Reading FCS files, and writing them again."""

import warnings

import flowio
import numpy as np
import pytest

from somatlas.errors import InputError
from somatlas.fields.cytometry import fcs_writing
from somatlas.fields.cytometry.fcs import FcsFile

INSTRUMENTS = ["cyflow_cube_8", "cytek_xp5", "facscalibur", "lsr_ii", "miltenyi_2.0", "miltenyi_3.1"]
REAL = ["68983.fcs", "ff.fcs", "data1.fcs", "coulter.lmd", "pbmc/PBMC_patient1_Ref.fcs"]
REAL += [f"instruments/{name}.fcs" for name in (*INSTRUMENTS, "miltenyi_duplicate_names")]


def read_all(file):
    return file.read(0, file.n_cells, np.float64)


def read_by_flowio(path):
    with warnings.catch_warnings(action="ignore"):
        parsed = flowio.FlowData(path, ignore_offset_error=True, nextdata_offset=0)
    if parsed.events is None:  # 24 bits, which it does not read
        content = path.read_bytes()[parsed.header["data_start"] : parsed.header["data_stop"] + 1]
        parsed.events = [int.from_bytes(content[i : i + 3], "big") for i in range(0, len(content), 3)]
    return parsed.as_array()


@pytest.mark.parametrize("name", REAL)
def test_an_instruments_file_is_read_and_written_again(data_dir, name, tmp_path, rng):
    file = FcsFile(data_dir / "cytometry" / name)
    np.testing.assert_allclose(read_all(file), read_by_flowio(file.path), rtol=1e-12)

    places = np.c_[rng.integers(100, size=(file.n_cells, 2)), rng.uniform(0, 9, (file.n_cells, 2))]
    fcs_writing.write_fcs(file, np.array_split(places, 3), (100, 100, 10, 10), tmp_path / "copy.fcs")
    copy = FcsFile(tmp_path / "copy.fcs")
    for values in (read_all(copy), read_by_flowio(copy.path)):
        np.testing.assert_allclose(values[:, :-4], read_all(file), rtol=1e-12)
        np.testing.assert_allclose(values[:, -4:], places, atol=0.011)
    changed = {key for key, value in file.keywords.items() if copy.keywords[key] != value}
    assert all(key in ("par", "nextdata") or key.startswith(("begin", "end")) for key in changed)
    assert fcs_writing._read_segment(copy, "stext") == fcs_writing._read_segment(file, "stext")


def test_a_later_data_set(data_dir):
    path = data_dir / "cytometry" / "coulter.lmd"
    assert "further data sets" in FcsFile(path).notes[0]
    np.testing.assert_array_equal(read_all(FcsFile(path, 2)), flowio.FlowData(path, nextdata_offset=363602).as_array())
    with pytest.raises(InputError, match="has 2 data sets"):
        FcsFile(path, 3)


@pytest.mark.parametrize("order", ["big", "little"])
def test_integers_of_mixed_widths_with_flags_gains_and_logs(write_fcs, tmp_path, order):
    events = [[200, 512 + 2**15, 70_000, 4], [3, 256, 1, 2**20]]
    data = b"".join(value.to_bytes(width, order) for event in events for width, value in enumerate(event, 1))
    keywords = {f"P{n}B": 8 * n for n in range(1, 5)} | {"P2R": 1024, "P2E": "4,0", "P3G": 2, "P4R": 2**30}
    keywords |= {"DATATYPE": "I", "BYTEORD": "4,3,2,1" if order == "big" else "1,2,3,4", "TIMESTEP": 0.5}
    path = write_fcs(tmp_path / "a.fcs", events, ["a", "b", "c", "Time"], [""] * 4, data=data, **keywords)
    expected = [[200, 100, 35_000, 2], [3, 10, 0.5, 2**19]]
    np.testing.assert_allclose(read_all(FcsFile(path)), expected)
    fcs_writing.write_fcs(FcsFile(path), [np.full((2, 4), 3.0)], [9] * 4, tmp_path / "b.fcs")
    np.testing.assert_allclose(read_all(FcsFile(tmp_path / "b.fcs")), np.c_[expected, np.full((2, 4), 3)])


@pytest.mark.parametrize(
    "keywords",
    [
        {"ENDDATA": 4096 + 200},
        {"BEGINDATA": None, "ENDDATA": None, "version": "2.0"},
        {"BEGINDATA": 0, "ENDDATA": 0},
        {"TOT": " 10  "},
        {"P1S": "", "P5S": " "},
        {"P1E": None, "MODE": None},
    ],
)
def test_the_liberties_that_instruments_take(write_fcs, tmp_path, rng, keywords):
    values = rng.normal(size=(10, 5)).astype(np.float32)
    file = FcsFile(write_fcs(tmp_path / "a.fcs", values, markers=["", "NK1/1", "CD4 µ", "CD19", ""], **keywords))
    assert file.markers == ["", "NK1/1", "CD4 µ", "CD19", ""]
    np.testing.assert_array_equal(read_all(file), values)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"TOT": 10**12}, "cut short: its 1,000,000,000,000 events"),
        ({"TOT": 5}, "promises 5 events, and its data has 10"),
        ({"TOT": -1}, "promises -1"),
        ({"TOT": "many"}, "must hold a number"),
        ({"TOT": None}, r"lacks the keyword \$TOT"),
        ({"PAR": 10**9}, "promises 1000000000 channels"),
        ({"PAR": 6}, r"lacks the keyword \$P6N"),
        ({"DATATYPE": "A"}, "DATATYPE is 'A'"),
        ({"BYTEORD": "3,4,1,2"}, "neither little-endian"),
        ({"MODE": "C"}, "histograms"),
        ({"P2B": 16}, "P2B gives a value 16 bits"),
        ({"BEGINDATA": 4000, "ENDDATA": 4199}, "disagree"),
        ({"version": "3.2"}, "FCS 3.2"),
    ],
)
def test_a_malformed_file_gets_its_cause(write_fcs, tmp_path, keywords, cause):
    with pytest.raises(InputError, match=f"Cannot read .*a.fcs.*{cause}"):
        FcsFile(write_fcs(tmp_path / "a.fcs", np.ones((10, 5)), **keywords))


def test_any_damage_is_an_input_error(write_fcs, tmp_path, rng):
    whole, path = write_fcs(tmp_path / "a.fcs", np.ones((10, 5))).read_bytes(), tmp_path / "b.fcs"
    for length in (0, 30, 200, 4200):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"empty|header|cut short"):
            FcsFile(path)
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[rng.integers(420)] = rng.choice(list(b"/09-$ ,(\xff"))
        path.write_bytes(damaged)
        try:
            assert read_all(FcsFile(path)).shape == (10, 5)
        except InputError as error:
            assert "Cannot read" in str(error)  # noqa: PT017
