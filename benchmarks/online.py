"""The online map against the peers that train row by row, all making the same number of steps."""

import importlib.util

import contenders
import inputs
import numpy as np
from contenders import PASSES, Job
from measure import errors, isolated, report

CASES = [("letter", 20), ("flights", 30)]
MOST_ROWS = 20_000  # MiniSom would take minutes over more
INTERPRETED_TARGET, COMPILED_TARGET = 50, 3


def somatlas(rows, job, **params):
    from somatlas import OnlineSOM

    params = {"sigma_start": job.first_sigma, "sigma_end": job.last_sigma} | params
    som = OnlineSOM((job.side,) * 2, topology="rectangular", n_epochs=PASSES, **params, random_state=0, verbose=False)
    return lambda: som.fit(rows).codebook_


def sparse_som(rows, job):
    from scipy.sparse import csr_matrix
    from sparse_som import Som, cooling, topology

    sparse = csr_matrix(rows)

    def train():
        som = Som(job.side, job.side, rows.shape[1], topology.RECT)
        # It takes half the radius for sigma.
        radii = {"r0": 2 * job.first_sigma, "rN": 2 * job.last_sigma, "std": 0.5, "rcool": cooling.EXPONENTIAL}
        som.train(sparse, PASSES * len(rows), **radii)
        return som.codebook.copy()  # its own is freed with the map

    return train


COMPILED = {"numbasom": contenders.numbasom, "sparse_som": sparse_som}
# QE depends most on the last neighbourhood. Numbasom's cannot be set, and is this one.
LIKE_NUMBASOM = {"neighborhood": "cut_gaussian", "sigma_end": 1}


def step(name, contender, rows, left_out, job, **params):
    """Print a fit's figures. Returns its microseconds for each step, and its QE on the rows and on those left out."""
    result = isolated(contender, rows, job, **params)
    (qe, te), (new_qe, _) = (errors(given, result.value, job.side) for given in (rows, left_out))
    time = 1e6 * result.seconds / (PASSES * len(rows))
    print(f"  {name:28}{time:9.3f} µs a step  QE {qe:.4f}  left out {new_qe:.4f}  TE {te:.3f}", flush=True)
    return time, np.array([qe, new_qe])


def online(options):
    """A step of OnlineSOM, with its share of the whole fit, against the peers' steps."""
    chosen = [(name, int(side)) for name, _, side in (case.rpartition(":") for case in options.case)]
    for table, side in chosen or CASES:
        try:
            rows, left_out = inputs.split(inputs.load(table))
        except inputs.MissingInputError as error:
            print(f"{table}: skipped, as {error}")
            continue
        rows, job = rows[np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]], Job(side, options.last_sigma)
        print(f"{table}, {PASSES} passes over {len(rows):,} x {rows.shape[1]}, on {side}x{side}", flush=True)
        default = step("somatlas", somatlas, rows, left_out, job)
        for name, peer in (COMPILED | {"minisom": contenders.minisom}).items():
            if name in options.peers and importlib.util.find_spec(name):
                ours, theirs = default, step(name, peer, rows, left_out, job)
                if name == "numbasom":
                    ours = step("somatlas, its neighbourhood", somatlas, rows, left_out, job, **LIKE_NUMBASOM)
                report("times faster", theirs[0] / ours[0], COMPILED_TARGET if name in COMPILED else INTERPRETED_TARGET)
                report(
                    "QE in percent of the peer's, left out too", 100 * (ours[1] / theirs[1]).max(), 100, at_most=True
                )
