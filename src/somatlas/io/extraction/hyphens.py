"""Hyphens at the ends of lines: "har-vest" is one word, and "short-term" keeps its hyphen."""

import polars as pl

from somatlas.io.extraction.content import LINE_END_HYPHEN

_BROKEN = rf"\w+{LINE_END_HYPHEN}\w+"
_SAMPLE_BYTES = 2_000_000


def resolve_hyphens(texts: pl.Series) -> pl.Series:
    """Join a broken word if the texts have it whole, and keep its hyphen if they have both of its parts.

    The others are joined unless next to all of those kept theirs: many programs never break a word.
    """
    if not texts.str.contains(LINE_END_HYPHEN, literal=True).any():
        return texts
    sample = texts.gather_every(1 + int(texts.estimated_size()) // _SAMPLE_BYTES).str.replace_all(_BROKEN, " ")
    words = set(sample.str.to_lowercase().str.extract_all(r"\w+").explode(empty_as_null=False).unique())
    is_whole: dict[str, bool | None] = {}
    for broken in texts.str.extract_all(_BROKEN).explode(empty_as_null=False).unique(maintain_order=True):
        parts = broken.lower().split(LINE_END_HYPHEN)
        is_whole[broken] = True if "".join(parts) in words else False if words.issuperset(parts) else None
    verdicts = list(is_whole.values())
    usually = verdicts.count(True) >= verdicts.count(False) / 4
    compounds = [broken for broken, verdict in is_whole.items() if not (usually if verdict is None else verdict)]
    hyphenated = {broken: broken.replace(LINE_END_HYPHEN, "-") for broken in compounds}
    if hyphenated:
        texts = texts.str.replace_many(hyphenated)
    return texts.str.replace_all(LINE_END_HYPHEN, "", literal=True)
