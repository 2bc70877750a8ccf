"""segments.sql: one SELECT that gives each row of a database's table the cluster of its nearest prototype.

The prototypes are the fewest that imitate the map well enough, or else its own units. The cluster is a scalar
subquery, so the result has the table's rows and columns and just one more.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas._core.simd.threads import serial_blas
from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.encode.columns import ONE_HOT, Category, Column, Quantity
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.handover.prototypes import Prototypes, learn_prototypes
from somatlas.atlas.handover.sql_cells import PREVIOUS, X, find_reading, quote_name, spell_float
from somatlas.io.tables.schema import ColumnInfo
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, distinct_names, listed, quoted

# Agreements on held-out rows: one that ends the search, one that is worth a short query, and one that is out of reach.
_ENOUGH, _ACCEPTABLE, _HOPELESS = 0.95, 0.92, 0.8
_PER_CLUSTER = (1, 4, 16)
_LEAST_GAIN = 0.01  # in agreement, without which still more learned prototypes are not tried
_MOST_LEARNED = 256  # prototypes
_FEW_NUMBERS = 2000  # a codebook of this size is written out as it is
_MOST_COLUMNS, _MOST_FEATURES = 400, 1500  # SQLite allows 1,000 terms in a sum, and 2,000 columns
_SAMPLE_CELLS, _LEAST_SAMPLE, _MOST_SAMPLE, _MOST_FITTED = 2**18, 2000, 10_000, 4000
_LEAST_CHECKED, _CHECKED_TERMS = 1000, 2**28  # of a sample's rows, and of their distances
_PROBED_ROWS = 200
_DECIMALS = 4


class SegmentQuery(NamedTuple):
    """The `text` of the query, and the share of the rows to which it gives the map's own cluster."""

    text: str
    agreement: float


class _Term(NamedTuple):
    """A column in the query: its features' indices in the map, the steps to its value, and the sample's values."""

    column: Column
    span: slice
    steps: list[str]
    values: np.ndarray


def make_query(
    table: Table,
    encoder: TableEncoder,
    rows: Partition,
    codebook: np.ndarray,
    unit_labels: np.ndarray,
    feature_weights: np.ndarray | None = None,
) -> SegmentQuery:
    """Write the query for the clusters of `rows`, whose sample is `table` and whose columns are the `encoder`'s.

    `codebook`, of shape (n_units, n_features), and `unit_labels` are the units that the rows were given to.
    """
    n_rows = table.frame.height
    n_sampled = np.clip(_SAMPLE_CELLS // len(encoder.columns), _LEAST_SAMPLE, _MOST_SAMPLE)
    sample = np.random.default_rng(0).permutation(n_rows)[:n_sampled]
    clusters = rows.sample.groups[sample]
    units = Prototypes(codebook[unit_labels >= 0].astype(np.float64), unit_labels[unit_labels >= 0])
    gains = np.ones(encoder.width) if feature_weights is None else np.sqrt(feature_weights)
    terms = []
    for i in _choose_columns(encoder, units, gains):
        column = encoder.columns[i]
        cells, info = table.cells(column.source).gather(sample), table.declared.get(column.source, ColumnInfo())
        if reading := find_reading(column, cells, rows.sample.values[i][sample], info.value_labels):
            terms.append(_Term(column, encoder.spans[i], *reading))
    used = {term.column.source for term in terms}
    left_out = [name for name in encoder.names if name not in used]

    is_whole = len(sample) == n_rows and rows.read_all is None
    if terms:
        terms, points = _normalize(terms, units.points, gains)
        features = np.hstack([_encode(term) for term in terms])
        n_fitted = min(len(sample) // 2, _MOST_FITTED)
        with serial_blas():
            prototypes = _choose_prototypes(features, clusters, units._replace(points=points), n_fitted)
            n_checked = max(_LEAST_CHECKED, _CHECKED_TERMS // prototypes.points.size)
            checked = slice(None) if is_whole else slice(n_fitted, n_fitted + n_checked)
            agrees = prototypes.predict(features[checked]) == clusters[checked]
        expression = _write_search(terms, prototypes)
    else:
        commonest = np.bincount(clusters + 1).argmax() - 1
        agrees, expression = clusters == commonest, str(commonest)
    agreement = float(agrees.mean())
    rows_checked = f"the {counted(n_rows, 'row')}" if is_whole else f"a sample of {counted(len(agrees), 'row')}"
    lines = [
        "-- Adds som_cluster to the table data: that of the nearest prototype, or -1 for a row without a value.",
        f"-- It agrees with the map on {np.floor(1000 * agreement) / 10:.1f}% of {rows_checked}.",
        *([f"-- It does without the columns {listed([*map(quoted, left_out)])}."] if left_out else []),
        f"SELECT {_list_input(table.names)}, {expression} AS som_cluster",
        "FROM data",
        "ORDER BY ROW_NUMBER() OVER ();\n",  # DuckDB makes a join of the subquery, which would shuffle the rows
    ]
    return SegmentQuery("\n".join(lines), agreement)


def _choose_columns(encoder: TableEncoder, units: Prototypes, gains: np.ndarray) -> list[int]:
    """Return the columns that a query has room for: those in which the units vary most."""
    spreads = encoder.by_column(np.add, (units.points * gains).var(axis=0))
    chosen, n_features = [], 0
    for i in np.argsort(-spreads, kind="stable")[:_MOST_COLUMNS].tolist():
        span = encoder.spans[i]
        width = span.stop - span.start
        if gains[span].any() and n_features + width <= _MOST_FEATURES and "\0" not in encoder.columns[i].source:
            chosen.append(i)
            n_features += width
    return sorted(chosen)


def _normalize(terms: Sequence[_Term], points: np.ndarray, gains: np.ndarray) -> tuple[list[_Term], np.ndarray]:
    """Move and scale the features alike, so that a few decimals are enough for the `points` in any units.

    Returns terms whose columns yield those features, and the points in them. A category has one gain for all levels.
    """
    size = max((points[:, term.span] * gains[term.span]).std(axis=0).max() for term in terms) or 1.0
    normalized, blocks = [], []
    for term in terms:
        column, block, gain = term.column, points[:, term.span], float(gains[term.span].mean() / size)
        if isinstance(column, Quantity):
            mean, scaling = float(block.mean()), column.scaling
            block = block - mean
            center = scaling.center + mean * scaling.scale / column.weight
            column = replace(column, scaling=replace(scaling, center=center))
        normalized.append(term._replace(column=replace(column, weight=column.weight * gain)))
        blocks.append(block * gain)
    return normalized, np.hstack(blocks).round(_DECIMALS)


def _encode(term: _Term) -> np.ndarray:
    """Return the features of the values that SQL reads, shape (n_rows, width)."""
    column, values = term.column, term.values
    if isinstance(column, Quantity):
        values = np.where(values > 0, values, np.nan) if column.scaling.transform == "log" else values
        return (column.scaling.forward(values) * column.weight)[:, None]
    features = np.zeros((len(values), len(column.levels)))
    column.encode(np.nan_to_num(values, nan=-1).astype(np.intp), features)
    return features


def _choose_prototypes(features: np.ndarray, clusters: np.ndarray, units: Prototypes, n_fitted: int) -> Prototypes:
    """Learn prototypes from the first `n_fitted` rows. Return the fewest that suit the others, or else the best."""
    (fitted,) = np.nonzero(clusters[:n_fitted] >= 0)
    n_clusters = len(np.unique(units.clusters))

    def score(candidate: Prototypes) -> float:
        return float(np.mean(candidate.predict(features[n_fitted:]) == clusters[n_fitted:]))

    if (units.points.size <= _FEW_NUMBERS or len(units.points) <= 2 * n_clusters) and score(units) >= _ENOUGH:
        return units
    best, best_score = units, 0.0
    for per_cluster in _PER_CLUSTER:
        if not len(fitted) or per_cluster * n_clusters > min(_MOST_LEARNED, len(units.points)):
            break
        learned = learn_prototypes(features[fitted], clusters[fitted], per_cluster)
        learned = learned._replace(points=learned.points.round(_DECIMALS))
        if (reached := score(learned)) < best_score + _LEAST_GAIN:
            break
        best, best_score = learned, reached
        if not _HOPELESS <= reached < _ENOUGH:
            break
    if best_score >= _ACCEPTABLE:
        return best
    # The units are exact only under the Euclidean metric, and if SQL reads every column.
    probed = slice(n_fitted, n_fitted + _PROBED_ROWS)
    return best if best_score > np.mean(units.predict(features[probed]) == clusters[probed]) else units


def _list_input(names: Sequence[str]) -> str:
    """Select the table's own columns. One from an earlier map gets another name, as in rows.csv."""
    if "som_cluster" not in map(str.lower, names):
        return "data.*"
    alias = quote_name(distinct_names([*names, "input_som_cluster"])[-1])
    fields = []
    for name in names:
        field = f"data.{quote_name(name)}"
        fields.append(f"{field} AS {alias}" if name.lower() == "som_cluster" else field)
    return ", ".join(fields)


def _write_search(terms: Sequence[_Term], prototypes: Prototypes) -> str:
    """Write the subquery for a row's cluster. A missing value adds nothing to any distance, as on the map."""
    names, blocks, distances, start = [], [], [], 0
    for j, term in enumerate(terms, 1):
        block = prototypes.points[:, start : start + term.span.stop - term.span.start]
        start += block.shape[1]
        if isinstance(term.column, Category):  # the table lists each level's squared distance
            height = term.column.weight * ONE_HOT
            block = (np.square(block).sum(axis=1, keepdims=True) - 2 * height * block + height**2).round(_DECIMALS)
            names += [f"x{j}_{level}" for level in range(block.shape[1])]
            cases = " ".join(f"WHEN {level} THEN p.x{j}_{level}" for level in range(block.shape[1]))
            distances.append(f"CASE f.x{j} {cases} ELSE 0 END")
        else:
            names.append(f"x{j}")
            distances.append(f"COALESCE((f.x{j} - p.x{j}) * (f.x{j} - p.x{j}), 0)")
        blocks.append(block)
    numbers = pl.DataFrame(np.hstack(blocks), orient="row").write_csv(include_header=False).splitlines()
    points = [f"    ({i}, {cluster}, {numbers[i]})" for i, cluster in enumerate(prototypes.clusters)]
    has_value = " OR ".join(f"f.x{j} IS NOT NULL" for j in range(1, len(terms) + 1))
    lines = [
        "COALESCE((",
        f"  WITH prototypes (id, som_cluster, {', '.join(names)}) AS (VALUES",
        ",\n".join(points),
        "  )",
        "  SELECT p.som_cluster FROM (",
        _write_features(terms),
        "  ) AS f CROSS JOIN prototypes AS p",
        f"  WHERE {has_value}",
        "  ORDER BY\n    " + "\n    + ".join(distances) + ",\n    p.id",
        "  LIMIT 1",
        "), -1)",
    ]
    return "\n".join(lines)


def _write_features(terms: Sequence[_Term]) -> str:
    """Write one nested SELECT for each step from a row's cells to its features, which are named x1, x2 and so on."""
    columns = [[*term.steps, *_list_scaling_steps(term.column)] for term in terms]
    depth, query = max(map(len, columns)), ""
    for level in range(depth):
        fields = []
        for j, (term, steps) in enumerate(zip(terms, columns, strict=True), 1):
            previous = f"s{level}.x{j}" if level else f"data.{quote_name(term.column.source)}"
            step = steps[level] if level < len(steps) else PREVIOUS
            fields.append(f"      {step.replace(PREVIOUS, previous)} AS x{j}")
        # DISTINCT keeps SQLite from working the features out anew for each prototype.
        select = f"    SELECT{' DISTINCT' if level == depth - 1 else ''}\n" + ",\n".join(fields)
        query = f"{select}\n    FROM (\n{query}\n    ) AS s{level}" if level else select
    return query


def _list_scaling_steps(column: Column) -> list[str]:
    """Return the steps of `Scaling.forward` and the column's weight."""
    if isinstance(column, Category):
        return []
    scaling, steps = column.scaling, []
    value = X if column.kind == "number" else f"CAST({X} AS DOUBLE PRECISION)"  # a decimal type might overflow
    if (scaling.origin, scaling.cofactor) != (0, 1):
        value = f"(({value} - {spell_float(scaling.origin)}) / {spell_float(scaling.cofactor)})"
    if scaling.transform == "log":
        steps, value = [f"CASE WHEN {value} > 0 THEN LN({value}) END"], X
    elif scaling.transform == "arcsinh":
        steps, value = [value, f"CASE WHEN {X} < 0 THEN -1 ELSE 1 END * LN(ABS({X}) + SQRT({X} * {X} + 1))"], X
    if scaling.reach > 0:
        low, high, reach = map(spell_float, (scaling.low, scaling.high, scaling.reach))
        value = (
            f"CASE WHEN {value} > {high} THEN {high} + {reach} * LN(1 + LN(1 + ({value} - {high}) / {reach})) "
            f"WHEN {value} < {low} THEN {low} - {reach} * LN(1 + LN(1 + ({low} - {value}) / {reach})) ELSE {value} END"
        )
    return [*steps, f"({value} - {spell_float(scaling.center)}) / {spell_float(scaling.scale / column.weight)}"]
