"""The default clusters beside k-means, UMAP with HDBSCAN, and EVoC: their truth, their steadiness and their speed."""

import importlib.util
import os
import time
from itertools import combinations
from pathlib import Path

import inputs
import numpy as np
from measure import isolated, report

DATA = Path(os.environ.get("SOMATLAS_DATA", "."))
REAL = "penguins iris wine wdbc ecoli yeast pendigits satimage texture vowel mushroom letter fashion bank t_cells"
SHAPES = "a3 jain spiral unbalance atom chainlink chameleon_t7_10k"
TARGETS = {REAL: (0.66, 0.67), SHAPES: (0.85, 0.92)}
SEEDS = range(3)
NOISES = {
    "Gaussian": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "correlated": lambda rng, size: rng.normal(size=size) @ rng.normal(size=(size[1], size[1])),
    "log-normal": lambda rng, size: rng.lognormal(size=size),
    "categorical": lambda rng, size: np.hstack(
        [np.eye(k)[rng.choice(k, size[0], p=rng.dirichlet([2] * k))] for k in rng.integers(2, 7, size[1])]
    ),
}


def load(name):
    """Rows as float32, and their classes, in which -1 is noise."""
    import polars as pl

    if name == "bank":
        table = pl.read_csv(DATA / "text/banking77.csv.gz")
        return inputs.embed_banking77(), np.unique(table["category"], return_inverse=True)[1]
    table = pl.read_parquet(
        DATA / ("tables/fashion_mnist_test.parquet" if name == "fashion" else f"clusters/{name}.parquet")
    )
    rows, labels = table.drop("label").to_numpy().astype(np.float32, order="C"), table["label"].to_numpy()
    return rows / 255 if name == "fashion" else rows, np.where(
        labels == -1, -1, np.unique(labels, return_inverse=True)[1]
    )


# Each contender returns its labels with its own count, and with the true one if it can be told.
def somatlas(rows, count, seed):
    from somatlas import SOMClustering

    fitted = SOMClustering(random_state=seed).fit(rows)
    return fitted.labels_, fitted.unit_labels_for(count)[fitted.som_.labels_]


def k_means(rows, count, seed):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    tried = [KMeans(k, random_state=seed).fit_predict(rows) for k in range(2, 21)]
    own = max(tried, key=lambda labels: silhouette_score(rows, labels, sample_size=2000, random_state=seed))
    return own, KMeans(count, n_init=10, random_state=seed).fit_predict(rows)


def umap(rows, count, seed):
    from sklearn.cluster import HDBSCAN, KMeans
    from umap import UMAP

    points = UMAP(
        n_components=min(5, rows.shape[1]), min_dist=0, n_epochs=200, random_state=seed, n_jobs=1
    ).fit_transform(rows)
    own = HDBSCAN(max(10, len(rows) // 200), copy=True).fit_predict(points)
    return with_noise_joined(points, own), KMeans(count, n_init=10, random_state=seed).fit_predict(points)


def evoc(rows, count, seed):
    from evoc import EVoC

    if rows.shape[1] < 4:  # which it refuses
        return None, None
    own, told = (EVoC(random_state=seed, **params).fit_predict(rows) for params in ({}, {"approx_n_clusters": count}))
    return with_noise_joined(rows, own), with_noise_joined(rows, told)


def with_noise_joined(points, labels):
    from sklearn.neighbors import KNeighborsClassifier

    if 0 < (noise := labels < 0).sum() < len(labels):
        labels[noise] = KNeighborsClassifier(1).fit(points[~noise], labels[~noise]).predict(points[noise])
    return labels


def fit_ours(rows):
    from somatlas import SOMClustering

    return lambda: SOMClustering(random_state=0).fit(rows).n_clusters_


def fit_evoc(rows):
    from evoc import EVoC

    return lambda: EVoC().fit_predict(rows).max()


def tables(names):
    for name in names.split():
        try:
            yield name, *load(name)
        except (FileNotFoundError, ImportError) as error:
            print(f"  {name}: skipped ({error})")


def clusters(options):
    """Adjusted mutual information with the classes, as a mean over seeds: with their own count / told the true one."""
    from sklearn.metrics import adjusted_mutual_info_score

    peers = [peer for peer in (umap, evoc) if importlib.util.find_spec(peer.__name__)]
    contenders = [own for own in (somatlas, k_means, *peers) if options.only in own.__name__]
    print(f"  {'':18}" + "".join(f"{contender.__name__:>14}" for contender in contenders))
    for names, targets in TARGETS.items():
        scores = []
        for name, rows, truth in tables(names):
            known = truth >= 0

            def score(labels, truth=truth, known=known):
                return np.nan if labels is None else adjusted_mutual_info_score(truth[known], labels[known])

            count = len(np.unique(truth[known]))
            scores.append([np.mean([[*map(score, own(rows, count, seed))] for seed in SEEDS], 0) for own in contenders])
            print(f"  {name:18}" + "".join(f"   {own:.2f} / {told:.2f}" for own, told in scores[-1]), flush=True)
        if scores:
            means = np.mean(scores, 0)
            print(f"  {'mean':18}" + "".join(f" {own:.3f} / {told:.3f}" for own, told in means))
        if scores and contenders[0] is somatlas:
            report("own count, in percent", 100 * means[0, 0], 100 * targets[0])
            report("told the count, in percent", 100 * means[0, 1], 100 * targets[1])


def cluster_speed(options):
    """The whole default clustering beside EVoC on the sets of over 5,000 rows, and at ten times the rows."""
    ours = theirs = 0
    for name, rows, _ in tables(REAL if importlib.util.find_spec("evoc") else ""):
        if len(rows) > 5000:
            own, peers = (isolated(contender, rows).seconds for contender in (fit_ours, fit_evoc))
            report(f"{name}: time, relative to EVoC's", own / peers, note=f"{own:.2f} s against {peers:.2f} s")
            ours, theirs = ours + own, theirs + peers
    if theirs:
        report("all of them", ours / theirs, 0.5, at_most=True, note=f"{ours:.2f} s against {theirs:.2f} s")
    seconds = {n_rows: isolated(fit_ours, inputs.blobs(n_rows, 20)).seconds for n_rows in (1000, 10**4, 10**5, 10**6)}
    for n_rows in list(seconds)[1:]:
        note = f"{seconds[n_rows]:.2f} s"
        report(
            f"{n_rows:,} rows, relative to a tenth",
            seconds[n_rows] / seconds[n_rows // 10],
            11,
            at_most=True,
            note=note,
        )


def compare_with_k_means(rows, labels):
    """The variance between the clusters, as a share of that between as many of ten-start k-means."""
    from sklearn.cluster import KMeans

    rows = np.nan_to_num(rows[labels >= 0] - np.nanmean(rows, 0))

    def between(labels):
        return sum(np.square(rows[labels == k].sum(0)).sum() / (labels == k).sum() for k in np.unique(labels))

    return between(labels[labels >= 0]) / between(KMeans(labels.max() + 1, n_init=10, random_state=0).fit_predict(rows))


def segments(options):
    """Whether noise is called a continuum, and how compact and repeatable the clusters of business tables are."""
    import polars as pl
    from sklearn.metrics import adjusted_rand_score

    from somatlas import Atlas, SOMClustering

    for name, make in NOISES.items():
        counts, compactness = [], []
        for n_columns in (2, 5, 15, 50):
            noises = [make(np.random.default_rng(seed), (2000, n_columns)) for seed in range(20)]
            fits = [SOMClustering(random_state=seed).fit(rows) for seed, rows in enumerate(noises)]
            counts.append(sum(fit.structure_ == "continuum" for fit in fits))
            compactness.append(np.mean([compare_with_k_means(noises[i], fits[i].labels_) for i in range(4)]))
        report(f"{name}: a continuum, in 20 seeds", min(counts), 19, note=f"{counts} in 2, 5, 15 and 50 columns")
        report("  percent of k-means's variance", 100 * min(compactness), 98, note=str(np.round(compactness, 3)))

    for path in [*sorted(DATA.glob("segments/*.csv.gz")), *DATA.glob("tables/nyc_flights.parquet")]:
        start = time.perf_counter()
        atlases = [Atlas(random_state=seed).fit(path) for seed in range(3 if path.suffix == ".parquet" else 6)]
        first, seconds = atlases[0], (time.perf_counter() - start) / len(atlases)
        print(f"{path.name}: {first.structure_}, {first.summary_['clusters']} clusters, in {seconds:.2f} s")
        agreement = np.mean([adjusted_rand_score(a.labels_, b.labels_) for a, b in combinations(atlases, 2)])
        report("agreement between seeds", agreement, None if path.suffix == ".parquet" else 0.9)
        # The resampling follows a fixed plan, so seeds agree more than fits on slightly different rows do.
        table, rng = first.rows_.drop(pl.selectors.starts_with("som_")), np.random.default_rng(0)
        others = [Atlas().fit(table.filter(rng.random(len(table)) < 0.9)).predict(table) for _ in atlases[1:]]
        report(
            "with fits on nine tenths of the rows", np.mean([adjusted_rand_score(first.labels_, own) for own in others])
        )
        largest = max(atlas.clusters_["share"].max() for atlas in atlases)
        report(
            "the largest cluster's share", largest, 0.4 if path.name.startswith(("air", "nyc")) else None, at_most=True
        )
        if first.structure_ == "continuum":
            features = first.encoder_.apply(first._read_rows(path))[0]
            report("percent of k-means's variance", 100 * compare_with_k_means(features, first.labels_), 98)
