"""Time somatlas and its peers side by side.

    python benchmarks/run.py [SUITE...] [--case TABLE:SIDE] [--last-sigma S] [--peers A,B] [--areas A,B] [--only TEXT]
                             [--avx2]

Peers that are not installed are left out. Run nothing else on the machine meanwhile.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from functools import partial

import contenders
import inputs
from arrays import arrays, large_field, large_scene
from beyond import beyond
from buddy import buddy
from clusters import cluster_speed, clusters, segments
from cognitive import cognitive, learned
from contenders import PEERS, Job
from contradiction import contradiction
from cytometry import cytometry, cytometry_memory, cytometry_speed
from documents import documents
from forecast import forecast
from measure import Result, best_time, errors, isolated, report
from neural_tree import tree
from online import online
from siting import siting, siting_quality
from sparse_rows import sparse
from startup import startup
from supervised import handover, steering, supervised
from wide import AREAS, wide

from somatlas._core.simd.processors import AVX2, this_processor

# (table, side): the least ratios to the fastest peer of the default fit and of ten full passes, and of predict to FAISS
CASES = {
    ("letter", 20): (10, 6, 2),
    ("letter", 30): (15, None, None),
    ("flights", 30): (100, 10, 2),
    ("flights", 100): (100, None, 30),
    ("fashion", 30): (25, 2.3, 2),
    ("bank", 30): (25, None, None),
    ("noise", 30): (5, None, None),
    ("pendigits", 23): (10, None, None),
    ("shuttle", 35): (10, None, None),
    ("cities", 30): (10, None, None),
    ("pixels", 32): (40, None, None),
    ("patches", 32): (40, None, None),
}
# The first two have the sizes that fastersom reports on; a twentieth of the rows is left out of training.
GPU_CASES = [("blobs:505000:34", 30), ("blobs:5260000:60", 200), ("flights", 100)]
AVX2_TARGETS = {"fashion": 12, "bank": 12, "noise": 5}  # of the default fit. The others are for AVX-512 alone
AVX2_ONLY = {
    "NUMBA_CPU_NAME": AVX2.name,
    "NUMBA_CPU_FEATURES": AVX2.features,
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FAISS_OPT_LEVEL": "avx2",
}


def cases(options, target=0, defaults=None):
    """Each case's table, job and targets; by default, those that have the given target."""
    chosen = [(name, int(side)) for name, _, side in (case.rpartition(":") for case in options.case)]
    for name, side in chosen or defaults or [case for case, targets in CASES.items() if targets[target]]:
        try:
            rows = inputs.load(name)
        except inputs.MissingInputError as error:
            print(f"{name}: skipped, as {error}")
            continue
        print(f"{name}, {len(rows):,} x {rows.shape[1]}, on {side}x{side}", flush=True)
        targets = CASES.get((name, side), (None,) * 3)
        if not this_processor().has_avx512:
            targets = AVX2_TARGETS.get(name), None, None
        yield rows, Job(side, options.last_sigma), targets


def fastest_peer(rows, job, options, show=lambda name, result: None, limit=None):
    fastest = None
    for name in options.peers:
        if importlib.util.find_spec(name):
            # A peer that takes several times as long as the fastest so far is not waited for.
            limit = max(5, 3 * fastest.seconds) if fastest else limit
            try:
                result = isolated(PEERS[name], rows, job, limit=limit)
            except EOFError:
                print(f"  {name:28}its process died")
                continue
            if result is None:
                print(f"  {name:28}stopped after {limit:.0f} s")
                continue
            show(name, result)
            fastest = min(fastest or result, result, key=lambda result: result.seconds)
    return fastest


def describe(name, result, rows, left_out, job, hexagonal=False):
    """Print a fit's figures. Returns its QE, its QE on the rows left out, and its TE."""
    (qe, te), (new_qe, _) = (errors(given, result.value, job.side, hexagonal) for given in (rows, left_out))
    memory = "" if result.megabytes is None else f"{result.megabytes:6.0f} MB"
    print(f"  {name:28}{result.seconds:9.4f} s {memory}  QE {qe:.4f}  left out {new_qe:.4f}  TE {te:.3f}", flush=True)
    return qe, new_qe, te


def compare_quality(ours, theirs):
    worse = max(ours[0] / theirs[0], ours[1] / theirs[1])
    report("QE in percent of the peer's, left out too", 100 * worse, 100, at_most=True)
    report("TE above the peer's, in points", 100 * (ours[2] - theirs[2]), 2, at_most=True)


def fit(options):
    """The default fit and ten full passes, against every peer's ten."""
    for table, job, (default_target, full_target, _) in cases(options):
        rows, left_out = inputs.split(table)
        show = partial(describe, rows=rows, left_out=left_out, job=job)
        planned, full = isolated(contenders.somatlas, rows, job), isolated(contenders.somatlas_full, rows, job)
        hexagonal = isolated(contenders.somatlas, rows, job, topology="hexagonal")
        ours = show("somatlas", planned)
        show("somatlas, hexagonal", hexagonal, hexagonal=True)
        show("somatlas, ten full passes", full)
        if peer := fastest_peer(rows, job, options, show):
            report("default fit, times faster", peer.seconds / planned.seconds, default_target)
            report("hexagonal, times faster", peer.seconds / hexagonal.seconds, default_target)
            report("ten full passes, times faster", peer.seconds / full.seconds, full_target)
            compare_quality(ours, show("the fastest peer", peer))


def variants(options):
    """Ten full passes on other grids, with NaN and under other metrics, relative to the plain ones."""
    for rows, job, _ in cases(options, target=1):
        plain = best_time(contenders.somatlas_full(rows, job))
        for label, given, params, target in [
            ("hexagonal", rows, {"topology": "hexagonal"}, 1.3),
            ("torus", rows, {"wrap": "torus"}, 1.3),
            ("hexagonal torus", rows, {"topology": "hexagonal", "wrap": "torus"}, 1.3),
            ("a tenth of the cells missing", inputs.with_missing(rows), {}, 2),
            ("Manhattan", rows, {"metric": "manhattan"}, 1.5),
            ("cosine", rows, {"metric": "cosine"}, 1.5),
        ]:
            report(label, best_time(contenders.somatlas_full(given, job, **params)) / plain, target, at_most=True)


def faiss_search(rows, codebook):
    import faiss

    def search():
        index = faiss.IndexFlatL2(rows.shape[1])
        index.add(codebook)
        return index.search(rows, 1)[1]

    return search


def search(options):
    """Queries on trained maps, against FAISS's exact search."""
    from somatlas import SOM

    for rows, job, (_, _, target) in cases(options, target=2):
        som = SOM((job.side, job.side), sigma_end=job.last_sigma, random_state=0).fit(rows)
        times = [best_time(partial(ask, rows)) for ask in (som.predict, som.quantization_error, som.topographic_error)]
        if importlib.util.find_spec("faiss"):
            peer = isolated(faiss_search, rows, som.codebook_).seconds
            report("predict, times faster than FAISS", peer / times[0], target, note=f"{times[0]:.4f} s, {peer:.4f} s")
        report("quantization_error, in predicts", times[1] / times[0], 1.5, at_most=True)
        report("topographic_error, in predicts", times[2] / times[0], 1.5, at_most=True)


def scale(options):
    """A million units, ten times the rows, and a table of 150."""
    from sklearn.cluster import KMeans
    from sklearn.datasets import load_iris

    from somatlas import SOM

    rows = inputs.blobs(1_000_000, 10)
    print("blobs, 1,000,000 x 10")
    large = isolated(contenders.somatlas, rows, Job(1000, options.last_sigma))
    report("1000x1000, GB beyond the rows", large.megabytes / 1000, 2, at_most=True, note=f"{large.seconds:.2f} s")
    print("  the peers, on 100x100:")
    if peer := fastest_peer(rows, Job(100, options.last_sigma), options, limit=2 * large.seconds):
        report("times sooner than the peer's 100x100", peer.seconds / large.seconds, 1, note=f"{peer.seconds:.1f} s")
    for label, fewer, more in [("100,000", rows[:100_000], rows), ("1,000,000", rows, inputs.blobs(10_000_000, 10))]:
        small, large = (best_time(contenders.somatlas(given, Job(30))) for given in (fewer, more))
        report(f"30x30, ten times {label} rows", large / small, 11, at_most=True, note=f"{small:.3f} s, {large:.3f} s")

    iris = load_iris().data
    n_units = SOM().fit(iris).grid_.n_units
    print(f"iris, 150 x 4, on {n_units} units")
    ours, theirs = (best_time(partial(model.fit, iris)) for model in (SOM(), KMeans(n_units)))
    report("fit, in fits of KMeans", ours / theirs, 1, at_most=True, note=f"{ours:.4f} s, {theirs:.4f} s")


def gpu(options):
    """The GPU engine against fastersom on the same GPU, from a tensor on it and from a NumPy array."""
    if not importlib.util.find_spec("torch") or not (torch := importlib.import_module("torch")).cuda.is_available():
        print("skipped, as PyTorch finds no CUDA GPU")
        return
    print(torch.cuda.get_device_name())
    for table, job, _ in cases(options, defaults=GPU_CASES):
        rows, left_out = inputs.split(table)
        for label, given in [("tensor", torch.from_numpy(rows).cuda()), ("array", rows)]:
            results = {}
            for contender in (contenders.somatlas, contenders.somatlas_full, contenders.fastersom):
                train = contender(given, job, device="cuda")
                codebook = train()  # compiles
                results[contender] = Result(best_time(train, 1), None, codebook)
            planned, full, peer = results.values()
            if label == "tensor":
                ours, _, theirs = (describe(c.__name__, r, rows, left_out, job) for c, r in results.items())
                compare_quality(ours, theirs)
            for kind, result, target in [("default fit", planned, 5), ("ten full passes", full, 1.5)]:
                note = f"{result.seconds:.4f} s, {peer.seconds:.4f} s"
                report(f"{kind}, {label}, times faster", peer.seconds / result.seconds, target, note=note)


OF_MAPS = fit, variants, online, search, sparse, scale, beyond, startup, gpu
OF_CLUSTERS = clusters, cluster_speed, segments
OF_METHODS = documents, cognitive, learned, contradiction, forecast, tree, buddy, siting, siting_quality
OF_DECISIONS = supervised, handover, steering
OF_FIELDS = arrays, large_field, large_scene, cytometry, cytometry_speed, cytometry_memory
SUITES = {suite.__name__: suite for suite in (*OF_MAPS, *OF_CLUSTERS, *OF_METHODS, *OF_DECISIONS, *OF_FIELDS, wide)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--case", action="append", default=[], help="a table's name or Parquet file, and a map's side")
    parser.add_argument("--last-sigma", type=float, default=0.7)
    parser.add_argument("--peers", type=lambda names: names.split(","), default=list(PEERS))
    parser.add_argument("--areas", type=lambda names: names.split(","), default=AREAS, help=f"of wide: {AREAS}")
    parser.add_argument("--only", default="", help="of wide and clusters: the calls or contenders named by this text")
    parser.add_argument("--avx2", action="store_true", help="hold every library to the instructions of most laptops")
    options = parser.parse_args()
    if options.avx2 and not AVX2_ONLY.items() <= os.environ.items():  # the libraries read these as they load
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=os.environ | AVX2_ONLY).returncode)
    if (
        unknown := set(options.suites) - set(SUITES)
        or set(options.peers) - set(PEERS)
        or set(options.areas) - set(AREAS)
    ):
        parser.error(f"unknown: {', '.join(unknown)}")
    for name in options.suites or SUITES:
        print(f"\n== {name}: {SUITES[name].__doc__}", flush=True)
        SUITES[name](options)


if __name__ == "__main__":
    main()
