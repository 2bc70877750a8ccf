"""The default rule: each row moves only its nearest leaf.

Several starts race on a weighted sample. Each is seeded by greedy k-means++ and trained row by row at a falling rate.
The best then settles on all rows, in passes that put each leaf at the mean of its own.
"""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from somatlas._core.search.dispatch import read_only
from somatlas._core.search.prescaling import frame_of, sketch
from somatlas._core.simd.tasks import each_of
from somatlas._core.simd.vectors import LANES, aligned_empty
from somatlas.methods.tree import nearest_leaf_kernels as kernels
from somatlas.methods.tree.rows import Placement, Rows

NO_ROWS = "No row of X can be placed: each is all gaps, has no weight, or has no direction."
STARTS, EPOCHS, RATE = 5, 15, 0.05
_LEAST_SAMPLE, _SAMPLE_PER_LEAF = 4096, 256
_MOST_SAMPLE = 2**17  # unless that leaves fewer than `_FEWEST_PER_LEAF`
_FEWEST_PER_LEAF = 16
_STEPS_PER_LEAF = 192  # in an epoch, at most
_MOST_PASSES = 100
_TYPICAL_ROWS, _FARTHEST = 15, 1e9  # times their distance from their middle
_MOST_FILLS = 2  # different values
_FEW_ROWS = 2000  # up to these, leaves settle until no row changes
_LEAST_GAIN = 1e-4  # of the inertia, for a further pass over more rows to be made


def find_leaves(
    rows: Rows, n_leaves: int, n_starts: int, n_epochs: int, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """The leaves of the best start, in no order and not yet settled."""
    size = max(_LEAST_SAMPLE, min(_SAMPLE_PER_LEAF * n_leaves, _MOST_SAMPLE), _FEWEST_PER_LEAF * n_leaves)
    sample, centre = _sample(rows, size, rng)
    if (near := _drawn_in(sample)) is not None:
        found = find_leaves(near, n_leaves, n_starts, n_epochs, rate, rng)
        return sample.means(near.nearest(found).leaves, found)
    sample = replace(sample, n_threads=1)
    filled = np.where(np.isnan(sample.values), centre, sample.values) if sample.gaps else sample.values
    stop = threading.Event()
    if rows.metric.kind in ("euclidean", "cosine"):
        start = _by_sketches(sample, filled, n_epochs, _STEPS_PER_LEAF * n_leaves, rate, rng, stop)
    else:
        start = _by_search(sample, filled, stop)

    def raced(draws: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            return start(draws)
        except BaseException:
            stop.set()  # after Ctrl-C, the other threads must not finish their starts
            raise

    draws = list(rng.random((n_starts, n_leaves, LANES)))
    n_threads = 1 if callable(rows.metric.kind) else rows.n_threads
    try:
        inertias, found = zip(*each_of(raced, draws, n_threads, 40 * filled.size * (n_leaves + LANES)), strict=True)
    finally:
        stop.set()
    return found[int(np.argmax(np.array(inertias) <= np.min(inertias) * (1 + 1e-6)))]


def settle(
    rows: Rows, leaves: np.ndarray, pinned: np.ndarray | None = None, stop: threading.Event | None = None
) -> tuple[np.ndarray, Placement]:
    """Put each leaf at the mean of its rows, again and again. Returns the leaves, and the rows' places among them.

    An empty leaf goes to the row that adds most to the inertia, unless `pinned` is given: then each leaf has a
    meaning to its user.
    """
    placement = rows.nearest(leaves)
    inertia = rows.inertia(placement)
    for n_passes in range(_MOST_PASSES):
        moved, refilled = rows.means(placement.leaves, leaves), False
        if pinned is not None:
            moved[pinned] = leaves[pinned]
        else:
            refilled = _refill(rows, placement, moved)
        after = rows.nearest(moved)
        lower = rows.inertia(after)
        # Under other metrics than the Euclidean, the mean need not be the best leaf.
        if n_passes and lower > inertia and not refilled:
            break
        same = np.array_equal(after.leaves, placement.leaves)
        slow = len(rows.values) > _FEW_ROWS and inertia - lower < _LEAST_GAIN * inertia
        leaves, placement, inertia = moved, after, lower
        if same or (slow and not refilled) or (stop is not None and stop.is_set()):
            break
    return leaves, placement


def epoch_order(weights: np.ndarray | None, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """`n_rows` steps in a random order, of which each row gets its share by weight."""
    if weights is None:
        return rng.permutation(n_rows)
    return rng.permutation(np.repeat(np.arange(n_rows), _even_draws(weights, n_rows, rng)))


def _even_draws(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """How often each row is among `count` draws by weight. It is within 1 of the expected number."""
    running = np.cumsum(weights)
    return np.diff((running / running[-1] * count + rng.random()).astype(np.intp), prepend=0)


def _refill(rows: Rows, placement: Placement, leaves: np.ndarray) -> bool:
    """Move the empty `leaves` to far rows, in place. Returns whether any moved."""
    (empty,) = np.nonzero(rows.masses(placement, len(leaves)) == 0)
    if not len(empty):
        return False
    costs = rows.weighted_costs(placement.distances)
    far = np.argsort(-costs, kind="stable")[: min(len(empty), np.count_nonzero(costs))]
    leaves[empty[: len(far)]] = np.where(np.isnan(rows.values[far]), leaves[placement.leaves[far]], rows.values[far])
    return bool(len(far))


def _sample(rows: Rows, size: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
    """At most `size` different rows, weighted so as to stand for all that can be placed, and the mean of all.

    Far rows are drawn more often and weigh less, so that a small group far out is not missed. Equal rows are joined
    and the order is that of their hashes, so on a small table neither order nor repeats in place of weights matter.
    """
    n_rows, n_features = rows.values.shape
    centre = rows.means(np.zeros(n_rows, np.intp), np.zeros((1, n_features), rows.values.dtype))
    placement = rows.nearest(centre)
    weights = (placement.leaves >= 0) * (1.0 if rows.weights is None else rows.weights)
    if not weights.any():
        raise ValueError(NO_ROWS)
    (which,) = np.nonzero(weights)
    if len(which) > size:
        costs = rows.weighted_costs(placement.distances / (np.nanmax(np.abs(placement.distances)) or 1))
        chances = weights / weights.sum() + costs / (costs.sum() or 1)
        (which,) = np.nonzero(_even_draws(chances, size, rng))
        weights[which] /= np.minimum(1, chances[which] * (size / chances.sum()))
    drawn, hashes = rows.values[which], np.empty(len(which), np.uint64)
    kernels.fingerprints(drawn.view(np.uint32), hashes)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    totals = np.bincount(groups, weights[which])
    return rows.take(which[firsts], totals / totals.sum()), centre


def _drawn_in(sample: Rows) -> Rows | None:
    """The rows with their fill values nearer, if they have any such as 1e37, beside which float32 sees no others."""
    if sample.metric.kind not in ("euclidean", "manhattan", "chebyshev"):
        return None
    some = np.nan_to_num(sample.values[:_TYPICAL_ROWS]).astype(np.float64)  # in the order of their hashes
    middle = np.sort(some, 0)[len(some) // 2]
    reach = _FARTHEST * np.median(np.abs(some - middle).max(1))
    if not 0 < 1e3 * reach < float(np.fmax.reduce(sample.values, None)) - float(np.fmin.reduce(sample.values, None)):
        return None
    far = sample.values[np.abs(sample.values - middle) > 1e3 * reach]
    if not 0 < len(np.unique(far)) <= _MOST_FILLS:  # more are a spread of their own
        return None
    near = sample.values.clip(middle - reach, middle + reach)
    return replace(sample, values=read_only(near, sample.values.dtype))


Start = Callable[[np.ndarray], tuple[float, np.ndarray]]  # from uniform numbers to an inertia and its leaves


def _by_sketches(
    sample: Rows,
    filled: np.ndarray,
    n_epochs: int,
    n_steps: int,
    rate: float,
    rng: np.random.Generator,
    stop: threading.Event,
) -> Start:
    assert sample.weights is not None
    (n_rows, n_features), gaps, whole = filled.shape, sample.gaps, filled
    if sample.metric.kind == "cosine":
        whole = sample.images(filled).astype(filled.dtype)
    whole = read_only(whole, whole.dtype)
    frame = frame_of(whole, None)
    points = seeds = sketch(whole, frame).points
    weights = sample.weights
    if gaps:
        points, _, observed = sketch(read_only(np.where(np.isnan(sample.values), np.nan, whole), whole.dtype), frame)
        weights = weights * (n_features / observed)
    orders = [epoch_order(sample.weights, n_rows, rng)[:n_steps] for _ in range(n_epochs)]

    def costs(candidates: np.ndarray, out: np.ndarray) -> None:
        kernels.candidate_squares(points, gaps, kernels.tiles_of(seeds[candidates], n_features), out)

    def start(draws: np.ndarray) -> tuple[float, np.ndarray]:
        chosen = _seed(costs, weights, draws, stop)
        tiles = kernels.tiles_of(seeds[chosen], n_features)
        length = max(1, 2**31 // tiles.size)  # about a tenth of a second

        def run(order: np.ndarray, rate: float) -> list[tuple[np.ndarray, np.ndarray]]:
            spans = (order[first : first + length] for first in range(0, len(order), length))
            return [kernels.follow(points, gaps, span, rate, tiles) for span in spans if not stop.is_set()]

        for epoch, order in enumerate(orders):
            run(order, rate * (1 - epoch / n_epochs))
        found = run(np.arange(n_rows), 0.0)
        if stop.is_set():
            return np.inf, filled[chosen]
        winners, squares = map(np.concatenate, zip(*found, strict=True))
        return float((squares * weights).sum()), sample.means(winners, filled[chosen])

    return start


def _by_search(sample: Rows, filled: np.ndarray, stop: threading.Event) -> Start:
    """For the metrics that have no kernel: the same seeding, and whole passes in the place of single steps."""
    assert sample.weights is not None
    weights, unit = sample.weights, np.nanmax(np.abs(sample.distances(filled[:1]))) or 1

    def costs(candidates: np.ndarray, out: np.ndarray) -> None:
        distances = sample.distances(filled[candidates])
        if (distances < -1e-6 * unit).any():
            raise ValueError("metric(rows, units) gave a negative distance. For a similarity s, return 1 - s.")
        out[:] = np.clip(np.nan_to_num(sample.costs(distances / unit)), 0, 1e30)

    def start(draws: np.ndarray) -> tuple[float, np.ndarray]:
        leaves, placement = settle(sample, filled[_seed(costs, weights, draws, stop)], stop=stop)
        return sample.inertia(placement), leaves

    return start


def _seed(
    costs: Callable[[np.ndarray, np.ndarray], None], weights: np.ndarray, draws: np.ndarray, stop: threading.Event
) -> np.ndarray:
    """Greedy k-means++: each seed is the best of sixteen rows, drawn by their cost under the seeds so far."""
    n_rows, chosen = len(weights), np.zeros(len(draws), np.intp)
    table, nearest = aligned_empty((n_rows, LANES)), np.full(n_rows, np.inf, np.float32)
    running, light = np.cumsum(weights), weights.astype(np.float32)
    for i, own in enumerate(draws):
        if stop.is_set():
            break
        places = (own if i else own[:1].repeat(LANES)) * running[-1]  # the first is left to chance, so starts differ
        candidates = np.minimum(np.searchsorted(running, places, side="right"), n_rows - 1)
        costs(candidates, table)
        chosen[i] = candidates[kernels.take_best(table, light, nearest, running)]
    return chosen
