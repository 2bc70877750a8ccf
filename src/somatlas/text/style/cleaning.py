"""Texts cleaned of what is not their writer's style."""

import re
from collections.abc import Collection
from functools import lru_cache

import polars as pl

from somatlas.text.tokens import map_blocks, normalize_at, split_blocks

_URL = r"(?i-u:https?://|\bwww\.)\S+"
# A type begins or ends a word, as in "INFPness" and "MrINFJ". With an x for an undecided letter, it stands alone.
_TYPE = "[ie][ns][tf][jp]"
_TYPE_NAME = rf"(?i-u:\b(?:{_TYPE}\w*|\w+{_TYPE}|[iex][nsx][tfx][jpx]))(?:['\u2019]?[sS])?(?-u:\b)"
_WORD_SEPARATOR = r"[\s_-]+"
_COMBINING = r"[\p{M}\u1100-\u11ff]"  # marks, and the parts of Korean syllables
_CUT_WITHIN = 20  # a post is cut at the last space before the limit, and then gets three dots
_REMOVED = "\0"  # stands for what was removed, until it becomes one space with the blanks around it


def clean_texts(
    texts: pl.Series, separator: str | None, truncated_at: int | None, mask: frozenset[str], mask_types: bool
) -> pl.Series:
    """Put one space in the place of each URL, separator and masked word. A null becomes an empty text."""
    expression = _build_expression(separator, truncated_at, mask, mask_types)

    def clean_block(block: pl.Series) -> pl.Series:
        # How a system spells an accent or a line's end must not change the count of characters.
        block = normalize_at(block, block.str.contains(_COMBINING).arg_true(), "NFC")
        return block.to_frame("text").select(expression).to_series()

    return pl.concat(map_blocks(clean_block, split_blocks(texts)))


@lru_cache(maxsize=8)
def _build_expression(separator: str | None, limit: int | None, mask: frozenset[str], mask_types: bool) -> pl.Expr:
    text = pl.col("text").str.replace_all("\r\n", "\n", literal=True)
    if separator:
        post = pl.element()
        if limit:
            was_cut = post.str.len_chars().is_between(limit - _CUT_WITHIN, limit + _CUT_WITHIN)
            post = pl.when(was_cut).then(post.str.strip_suffix("...")).otherwise(post)
        posts = text.str.strip_prefix("'").str.strip_suffix("'").str.split(separator)
        rejoined = posts.list.eval(post).list.join(f" {_REMOVED} ")
        text = pl.when(text.str.contains(separator, literal=True)).then(rejoined).otherwise(text)
    text = text.str.replace_all(_URL, _REMOVED)
    if mask_types:
        text = text.str.replace_all(_TYPE_NAME, _REMOVED)
    if mask:
        text = text.str.replace_all(_match_words(mask), _REMOVED)
    return text.str.replace_all(rf"\s*{_REMOVED}[\s{_REMOVED}]*", " ").str.strip_chars()


def _match_words(words: Collection[str]) -> str:
    """A pattern for whole words in any case, in the plural and the possessive too.

    The parts of "new york" or "card_arrival" may be joined by spaces, hyphens or underscores.
    """
    options = []
    for word in sorted(sorted(words), key=len, reverse=True):
        # Scripts from Thai on in Unicode's order mostly have no spaces between words, and so no boundaries.
        first, last = (letter.isalnum() and letter < "\u0e00" for letter in (word[0], word[-1]))
        parts = re.split(rf"(?<=[^\W_]){_WORD_SEPARATOR}(?=[^\W_])", word)
        spelled = _WORD_SEPARATOR.join(map(pl.escape_regex, parts))
        options.append((r"\b" if first else "") + spelled + (r"(?:['\u2019]?s)?\b" if last else ""))
    return f"(?i){'|'.join(options)}"
