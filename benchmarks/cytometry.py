"""Cytometry beside the Python package flowsom: agreement with gates, false discoveries, time and memory."""

import array
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from measure import report

DATA = Path(os.environ.get("SOMATLAS_DATA", "."))
SEEDS = range(10)
N_MARKERS, N_KINDS = 20, 12
# flowsom pins older libraries, so it may have an environment of its own.
PEER_PYTHON = os.environ.get("FLOWSOM_PYTHON", sys.executable if importlib.util.find_spec("flowsom") else None)


def simulate(path, n_cells, seed):
    """Write a raw flow file of twelve populations, with spill and its matrix. Returns each cell's population."""
    from flowio import create_fcs

    plan, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    levels = (plan.random((N_KINDS, N_MARKERS)) < 0.35) * plan.lognormal(8.5, 0.5, (N_KINDS, N_MARKERS))
    spill = sum(share * np.eye(N_MARKERS, k=k) for k, share in ((0, 1), (1, 0.15), (-1, 0.04)))
    shares = 0.7 ** np.arange(N_KINDS) * rng.lognormal(0, 0.3, N_KINDS)
    kinds = rng.choice(N_KINDS, n_cells, p=shares / shares.sum())
    bright = (levels * rng.lognormal(0, 0.1, levels.shape))[kinds] * rng.lognormal(0, 0.4, (n_cells, N_MARKERS))
    events = np.c_[np.arange(n_cells), rng.normal(8e4, 1e4, (n_cells, 2)), rng.normal(bright @ spill, 80)]
    detectors = [f"FL{j}-A" for j in range(N_MARKERS)]
    matrix = ",".join([str(N_MARKERS), *detectors, *map(str, spill.ravel())])
    markers = ["", "", "", *(f"CD{j + 1}" for j in range(N_MARKERS))]
    with path.open("wb") as file:
        values = array.array("f", events.astype(np.float32).tobytes())
        create_fcs(file, values, ["Time", "FSC-A", "SSC-A", *detectors], markers, {"spillover": matrix})
    return kinds


def mean_f1(gates, clusters):
    """The gates' mean F1, each with a cluster of its own, matched as well as they can be."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    counts = contingency_matrix(gates, clusters)
    scores = 2 * counts / (counts.sum(axis=1)[:, None] + counts.sum(axis=0))
    return scores[linear_sum_assignment(-scores)].sum() / len(scores)


# Each job runs in a process of its own, as `python cytometry.py JOB FOLDER`, and leaves labels.npy there.
def flowsom_seeds(folder):
    from flowsom.models import FlowSOMEstimator

    cells, count = np.load(folder / "cells.npz").values()
    return [FlowSOMEstimator(n_clusters=int(count), seed=seed).fit_predict(cells) for seed in SEEDS]


def flowsom_files(folder):
    """Its fastest way: FlowIO's arrays straight into its estimator, without the AnnData and its statistics."""
    from flowio import FlowData
    from flowsom.models import FlowSOMEstimator

    def run(paths, stop=None):
        parts = []
        for file in map(FlowData, paths):
            spill = np.array(file.text["spillover"].split(",")[1 + N_MARKERS :], float).reshape(N_MARKERS, -1)
            events = np.frombuffer(file.events, np.float32).reshape(-1, file.channel_count)[:stop, 3:]
            parts.append(np.arcsinh(events @ np.linalg.inv(spill) / 150))
        return FlowSOMEstimator(n_clusters=N_KINDS, seed=0).fit_predict(np.vstack(parts))

    return time_warm(folder, lambda paths: run(paths[:1], 2000), run)


def somatlas_files(folder):
    from somatlas import CytometryAtlas

    def run(paths):
        return CytometryAtlas(n_clusters=N_KINDS).fit(paths).labels_

    return time_warm(folder, lambda paths: run(paths[:1]), run)


def time_warm(folder, warm_up, run):
    paths = sorted(folder.glob("*.fcs"))
    warm_up(paths)
    start = time.perf_counter()
    labels = run(paths)
    (folder / "seconds").write_text(str(time.perf_counter() - start))
    return labels


def run_job(python, job, folder):
    subprocess.run([python, __file__, job.__name__, folder], check=True, capture_output=True)
    return np.load(folder / "labels.npy")


def run_command(folder, *options):
    """Return the seconds and the peak gigabytes of `somatlas map` on a folder's files."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "somatlas", "map", folder, "--out", folder / "map", *options]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e9


def cytometry(options):
    """Agreement with manual gates over ten seeds, and false discoveries among simulated samples."""
    import polars as pl
    from sklearn.metrics import adjusted_rand_score

    from somatlas import CytometryAtlas

    if not (DATA / "cytometry").is_dir():
        print("skipped, as SOMATLAS_DATA has no folder cytometry")
        return
    gates = pl.read_csv(DATA / "cytometry/68983_gates.csv.gz", has_header=False).to_series().to_numpy()
    t_cells = pl.read_parquet(DATA / "clusters/t_cells.parquet")
    for name, source, truth in [
        ("68983.fcs", DATA / "cytometry/68983.fcs", gates),
        ("ff.fcs", DATA / "cytometry/ff.fcs", gates),
        ("t_cells", t_cells.drop("label"), t_cells["label"].to_numpy().astype(str)),
    ]:
        count, is_gated = len(set(truth)), truth != "Unlabeled"
        print(f"{name}, {len(truth):,} cells in {count} classes, scored on the gated ones")
        fits = [CytometryAtlas(random_state=seed).fit(source) for seed in SEEDS]
        least = min(adjusted_rand_score(truth[is_gated], atlas.labels_[is_gated]) for atlas in fits)
        report("defaults, least adjusted Rand index", least, None if name == "t_cells" else 0.95)
        told = [atlas.clustering_.unit_labels_for(count)[atlas.rows_["som_unit"]] for atlas in fits]
        ours, theirs = [mean_f1(truth[is_gated], labels[is_gated]) for labels in told], None
        if PEER_PYTHON:
            with tempfile.TemporaryDirectory() as folder:
                cells = fits[0].rows_[fits[0].summary_["features"]].to_numpy(order="c").astype(float)
                np.savez(Path(folder, "cells.npz"), cells, count)
                found = run_job(PEER_PYTHON, flowsom_seeds, Path(folder))
            theirs = [mean_f1(truth[is_gated], labels[is_gated]) for labels in found]
        report("told the count, mean F1", np.mean(ours), theirs and round(np.mean(theirs), 3))
        spread = theirs and round(100 * np.std(theirs), 1)
        report("its standard deviation, in points", 100 * np.std(ours), spread, at_most=True)
    count_false_discoveries()


def count_false_discoveries(n_shuffles=400):
    """Samples that differ only by chance get conditions at random. Any discovery is then a false one."""
    from somatlas import CytometryAtlas
    from somatlas.atlas.compare.comparison import Comparison, list_discoveries

    rng = np.random.default_rng(0)
    for n_samples, paired in ((6, None), (12, None), (12, "donor")):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{i:02}.fcs") for i in range(n_samples)]
            for seed, path in enumerate(paths):
                simulate(path, int(rng.integers(500, 4000)), seed)
            index = np.arange(n_samples)
            sheet = {"file": [path.name for path in paths], "group": index % 2, "donor": index // 2}
            atlas = CytometryAtlas(samples=sheet, compare="group", paired=paired).fit(paths)
        design, labels, wrong = atlas._design, atlas.clustering_.unit_labels_, np.zeros(2)
        rows = atlas._report.profile.rows.merge(labels, labels.max() + 1)
        for _ in range(n_shuffles):
            order = rng.permutation(n_samples)
            design.conditions.codes[:] = order % 2
            if paired:
                design.subjects.codes[:] = order // 2
            tests = Comparison(rows, design, atlas.cluster_names_)
            wrong += [list_discoveries(table).height > 0 for table in (tests.abundance, tests.medians)]
        print(f"{n_samples} simulated samples{', paired' if paired else ''}, shuffled {n_shuffles} times")
        for label, count in zip(("abundance", "medians"), wrong, strict=True):
            report(f"{label}, percent with a discovery", 100 * count / n_shuffles, 5, at_most=True)


def cytometry_speed(options):
    """Two million cells from 20 FCS files to clusters."""
    from sklearn.metrics import adjusted_rand_score

    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), {}
        kinds = np.concatenate([simulate(folder / f"{i:02}.fcs", 100_000, i) for i in range(20)])
        for python, job in ((sys.executable, somatlas_files), (PEER_PYTHON, flowsom_files)):
            if python:
                score = adjusted_rand_score(kinds, run_job(python, job, folder))
                seconds[job] = float((folder / "seconds").read_text())
                print(f"  {job.__name__:28}{seconds[job]:9.2f} s  adjusted Rand index {score:.3f}", flush=True)
        if PEER_PYTHON:
            report("times faster", seconds[flowsom_files] / seconds[somatlas_files], 10)
        report("the whole command with rows.csv, seconds", run_command(folder)[0])


def cytometry_memory(options):
    """The command on 50 million cells in 50 files, with a comparison. It needs 12 GB of disk."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i in range(50):
            simulate(folder / f"{i}.fcs", 1_000_000, i)
        (folder / "samples.csv").write_text("\n".join(["file,group", *(f"{i}.fcs,{i % 2}" for i in range(50))]))
        sheet = "--samples", folder / "samples.csv", "--compare", "group"
        seconds, gigabytes = run_command(folder, *sheet, "--format", "parquet")
        report("peak memory in GB", gigabytes, 2, at_most=True, note=f"{seconds:.0f} s")


if __name__ == "__main__":
    np.save(Path(sys.argv[2], "labels.npy"), globals()[sys.argv[1]](Path(sys.argv[2])))
