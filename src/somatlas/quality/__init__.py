"""How good a map is: single measures, and a `summary` that sets them beside baselines and says what to change."""

from somatlas.quality.assessment import summary
from somatlas.quality.information import mutual_information
from somatlas.quality.measures import (
    continuity,
    dead_units,
    distortion,
    explained_variance,
    purity,
    quantization_error,
    topographic_error,
    trustworthiness,
)
from somatlas.quality.report import Finding, Measure, Summary

__all__ = [
    "Finding",
    "Measure",
    "Summary",
    "continuity",
    "dead_units",
    "distortion",
    "explained_variance",
    "mutual_information",
    "purity",
    "quantization_error",
    "summary",
    "topographic_error",
    "trustworthiness",
]
