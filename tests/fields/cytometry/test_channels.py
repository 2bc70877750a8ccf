"""Which channels are trained on, how files are matched, and compensation and transforms."""

import numpy as np
import polars as pl
import pytest

from somatlas import CytometryAtlas
from somatlas.errors import InputError


def prepare(source, **params):
    """Return each channel's role and transform, the prepared cells, and the notes, without the training."""
    cells, notes = CytometryAtlas(**params)._open_training_cells(source)
    frame = cells.tabulate(cells.gather(), np.arange(cells.height)).frame
    return {own.name: (own.role, own.transform) for own in cells.channels}, frame, " ".join(notes)


def trained(roles):
    return [name for name, (role, _) in roles.items() if role == "type"]


@pytest.fixture
def blood(draw_blood):
    return draw_blood()[0]


def assert_prepared(frame, blood, cofactor=150):
    np.testing.assert_allclose(frame["CD3", "CD4", "CD19"], np.arcsinh(blood[:, 1:4] / cofactor), atol=1e-3)


def test_a_raw_file_is_compensated_and_transformed(write_raw, blood, tmp_path):
    roles, frame, notes = prepare(write_raw(tmp_path / "a.fcs", blood))
    assert trained(roles) == ["CD3", "CD4", "CD19"]
    assert_prepared(frame, blood)
    np.testing.assert_array_equal(frame["FSC-A"], blood[:, 0])
    assert "Compensated by the file's own" in notes
    assert "arcsinh of x / 150" in notes


def test_a_file_that_keeps_its_matrix_is_not_compensated_twice(write_fcs, blood, spill, tmp_path):
    path = write_fcs(tmp_path / "a.fcs", blood, SPILLOVER=spill[1])
    _, frame, notes = prepare(path)
    assert_prepared(frame, blood)
    assert "Not compensated again" in notes
    assert prepare(path, compensate=True)[1]["CD4"].min() < -3

    blood[:, 1:4] = np.arcsinh(blood[:, 1:4] / 150)
    np.testing.assert_array_equal(prepare(write_fcs(path, blood, SPILLOVER=spill[1]))[1]["CD4"], blood[:, 2])


def test_flowjos_compensated_channels_are_preferred(write_fcs, blood, spill, tmp_path):
    detectors = ["FITC-A", "PE-A", "APC-A", "Comp-FITC-A", "Comp-PE-A", "Comp-APC-A"]
    values = np.c_[blood[:, 1:4] @ spill[0], blood[:, 1:4]]
    roles, frame, _ = prepare(write_fcs(tmp_path / "a.fcs", values, detectors, [""] * 6, SPILLOVER=spill[1]))
    assert trained(roles) == detectors[3:]
    np.testing.assert_allclose(frame[detectors[3:]], np.arcsinh(blood[:, 1:4] / 150), atol=1e-3)


def test_the_overrides(write_raw, blood, spill, tmp_path):
    path = write_raw(tmp_path / "a.fcs", blood, SPILLOVER="3,FITC-A,PE-A,APC-A,1,0,0,0,1,0,0,0,1")
    matrix = pl.DataFrame({"dye": ["FITC-A", "PE-A", "APC-A"]}).hstack(
        pl.DataFrame(100 * spill[0], ["FITC-A", "PE-A", "APC-A"], orient="row")
    )
    assert_prepared(prepare(path, spillover=matrix.reverse(), transforms={"*": "arcsinh:500"})[1], blood, 500)
    frame = prepare(write_raw(path, blood), compensate=False, transforms={"PE-A": "none", "*": "logicle"})[1]
    np.testing.assert_allclose(frame["CD4"], blood[:, 1:4] @ spill[0][:, 1], rtol=1e-5, atol=1e-2)
    assert 3 < frame["CD3"].max() < 4.5
    roles = prepare(path, columns="FSC-A,CD3")[0]
    assert (roles["FSC-A"], roles["CD4"][0]) == (("type", "linear:50000"), "state")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("2,FITC-A,PE-A,1,1,1,1", "no inverse"), ("2,FITC-A,PE-A,1,0", "damaged"), ("2,FITC-A,X,1,0,.1,1", "needs 'X'")],
)
def test_a_faulty_matrix_is_refused(write_raw, blood, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        prepare(write_raw(tmp_path / "a.fcs", blood, SPILLOVER=text))


def test_mass_cytometry(write_fcs, tmp_path, rng):
    detectors = ["Time", "Event_length", "Pr141Di", "Nd142Di", "Ce140Di", "Ir191Di", "Pt195Di", "Xe131Di", "Center"]
    markers = ["", "", "141Pr_CD3", "142Nd_CD19", "140Ce_Beads", "191Ir_DNA1", "195Pt_Cisplatin", "131Xe", ""]
    roles = prepare(write_fcs(tmp_path / "a.fcs", rng.poisson(50, (99, 9)), detectors, markers))[0]
    assert {name: roles[name][1] for name in trained(roles)} == {"141Pr_CD3": "arcsinh:5", "142Nd_CD19": "arcsinh:5"}


def test_a_spectral_instrument(write_fcs, blood, tmp_path):
    assert prepare(write_fcs(tmp_path / "a.fcs", blood, CYT="Aurora"))[0]["CD3"] == ("type", "arcsinh:6000")


@pytest.mark.parametrize(
    ("name", "markers", "transform"),
    [
        ("ff.fcs", "GFP,CD8,TCRyd,CD45,TCRb,NK1/1,CD4,CD19,CD3", "none"),
        ("data1.fcs", "CD4 FITC,CD8 B PE,CD3 PerCP,CD8 APC", "arcsinh:6"),
        ("instruments/miltenyi_3.1.fcs", "V2-A,Y2-A,B1-A", "arcsinh:0.6"),
        ("instruments/cyflow_cube_8.fcs", "FL1,FL2,FL3,FL4,FL5,FL6", "arcsinh:150"),
    ],
)
def test_real_instruments(data_dir, name, markers, transform):
    roles = prepare(data_dir / "cytometry" / name)[0]
    assert {name: roles[name][1] for name in trained(roles)} == dict.fromkeys(markers.split(","), transform)


def test_real_cells_that_were_compensated_and_saved(data_dir, write_fcs, tmp_path):
    from somatlas.fields.cytometry.fcs import FcsFile

    raw = FcsFile(data_dir / "cytometry" / "68983.fcs")
    once = prepare(raw.path, transforms={"*": "none"})[1]
    saved = write_fcs(tmp_path / "a.fcs", once.to_numpy(), raw.detectors, raw.markers, SPILL=raw.keywords["spill"])
    assert prepare(saved)[1].equals(prepare(raw.path)[1])


def test_channels_match_in_any_order_and_spelling(write_fcs, blood, tmp_path):
    first = write_fcs(tmp_path / "a.fcs", blood)
    second = write_fcs(tmp_path / "b.fcs", blood[:, [3, 2, 1]], ["PE-A", "APC-A", "FITC-A"], ["cd19", "CD-4", ""])
    _, frame, notes = prepare([second, first])
    assert_prepared(frame, np.r_[blood, blood])
    assert "b.fcs: No values for 'FSC-A'" in notes


def test_other_markers_are_refused_with_the_difference(write_fcs, blood, tmp_path):
    files = [write_fcs(tmp_path / "a.fcs", blood), write_fcs(tmp_path / "b.fcs", blood, P3S="CD8")]
    with pytest.raises(InputError, match=r"b\.fcs lacks 'CD4' on PE-A and has 'CD8' on PE-A"):
        prepare(files)
    assert trained(prepare(files, ignore="CD4,CD8")[0]) == ["CD3", "CD19"]
    panel = {"channel": ["FITC-A", "PE-A", "APC-A"], "antigen": ["CD3", "CD4", "CD19"]}
    assert_prepared(prepare(files, panel=panel)[1], np.r_[blood, blood])


def test_raw_and_transformed_files_do_not_mix(write_fcs, blood, tmp_path):
    files = [write_fcs(tmp_path / "a.fcs", blood), write_fcs(tmp_path / "b.fcs", np.arcsinh(blood / 150))]
    with pytest.raises(InputError, match=r"b\.fcs are transformed"):
        prepare(files)


def test_a_panel_sheet(write_fcs, blood, tmp_path):
    path, sheet = write_fcs(tmp_path / "a.fcs", blood), tmp_path / "panel.csv"
    sheet.write_text("antigen;fcs_colname;Marker Class;cofactor\nT;FITC-A;Type;300\npS6;PE-A;state;\n")
    roles = prepare(path, panel=sheet)[0]
    assert [roles["T"], roles["pS6"]] == [("type", "arcsinh:300"), ("state", "arcsinh:150")]
    assert roles["CD19"][0] == "not in the panel"
    for line, cause in (("X;BV421-A;type;", "'BV421-A' in row 4"), ("X;APC-A;tpye;", "class 'tpye' in row 4")):
        sheet.write_text("\n".join([*sheet.read_text().splitlines()[:3], line]))
        with pytest.raises(InputError, match=cause):
            prepare(path, panel=sheet)


def test_thousands_of_channels_are_matched_and_chosen_by_name(rng, tmp_path):
    """Comparing every channel with every other would take minutes."""
    names = [f"m{j}" for j in range(3000)]
    table = pl.DataFrame(rng.normal(size=(3, len(names))).astype(np.float32), names)
    table.write_parquet(tmp_path / "a.parquet")
    table[:, rng.permutation(len(names))].write_parquet(tmp_path / "b.parquet")
    panel = {"channel": names[::-1], "class": ["state"] * len(names)}
    roles, frame, _ = prepare(sorted(tmp_path.glob("*.parquet")), panel=panel, columns=names[::2])
    assert trained(roles) == names[::2]
    np.testing.assert_array_equal(frame[:, : len(names)], np.r_[table, table])
