"""A comparison in words, for the terminal and for the page."""

from typing import Any

import numpy as np
import polars as pl

from somatlas.atlas.compare.comparison import FALSE_DISCOVERY_RATE, Comparison, list_discoveries
from somatlas.atlas.describe.descriptions import spell_share
from somatlas.atlas.view.pooling import MIN_ROWS
from somatlas.page.content import Extension

_MOST_SHIFTS_IN_PAGE = 200


def spell_q(q: float | None) -> str:
    """Write a q value so that rounding does not carry it across the false-discovery rate."""
    if q is None:
        return ""
    return "<0.001" if q < 0.001 else f"{q:.2g}" if abs(q - FALSE_DISCOVERY_RATE) > 0.001 else f"{q:.4f}"


def tabulate_abundance(comparison: Comparison) -> list[list[str]]:
    """Return headings, and for each cluster its mean share in each condition, its change and its q."""
    levels, table = comparison.conditions.levels, comparison.abundance
    return [
        ["Abundance", *levels, "Change", "q"],
        *(
            [
                f"{row['cluster']:>3}  {row['name']}",
                *("" if share is None else spell_share(share, 1) for share in shares),
                "" if row["log2_ratio"] is None else f"x{2 ** row['log2_ratio']:#.2g}".rstrip("."),
                spell_q(row["q"]),
            ]
            for row, shares in zip(table.rows(named=True), table[:, 2 : 2 + len(levels)].rows(), strict=True)
        ),
    ]


def tabulate_shifts(comparison: Comparison, most: int) -> list[list[str]]:
    """Return headings, and the medians that differ, by falling effect size, each with its cluster's number first."""
    levels, table = comparison.conditions.levels, _rank_shifts(comparison).head(most)
    return [
        ["Median", "in cluster", *levels, "Change", "q"],
        *(
            [
                row["column"],
                str(row["cluster"]),
                *("" if median is None else f"{median:.3g}" for median in medians),
                "" if row["difference"] is None else f"{row['difference']:+.3g}",
                spell_q(row["q"]),
            ]
            for row, medians in zip(table.rows(named=True), table[:, 3 : 3 + len(levels)].rows(), strict=True)
        ),
    ]


def make_extension(comparison: Comparison, names_samples: bool) -> Extension:
    """Return the page's section. A sample of very few rows is drawn only if the page `names_samples`."""
    is_drawn = (comparison.conditions.codes >= 0) & (comparison.sizes.sum(axis=0) >= (1 if names_samples else MIN_ROWS))
    subjects = comparison.subjects
    shifts = tabulate_shifts(comparison, _MOST_SHIFTS_IN_PAGE)
    data: dict[str, Any] = {
        "column": comparison.conditions.name,
        "lines": comparison.describe(),
        "levels": comparison.conditions.levels,
        "conditions": comparison.conditions.codes[is_drawn],
        "subjects": None if subjects is None else subjects.codes[is_drawn],
        "samples": np.array(comparison.sample_names)[is_drawn].tolist() if names_samples else None,
        "shares": np.nan_to_num(comparison.shares[:, is_drawn]),
        "verdicts": [
            "not tested" if not q else f"{change}, q {q}" for *_, change, q in tabulate_abundance(comparison)[1:]
        ],
        "differs": (comparison.abundance["q"] <= FALSE_DISCOVERY_RATE).fill_null(False).to_list(),
        "shifts": shifts,
        "more": len(list_discoveries(comparison.medians)) - len(shifts) + 1,
    }
    return Extension("comparison", __package__, {"comparison": "Comparison"}, data)


def _rank_shifts(comparison: Comparison) -> pl.DataFrame:
    return list_discoveries(comparison.medians).sort(pl.col("effect_size").abs(), descending=True, maintain_order=True)
