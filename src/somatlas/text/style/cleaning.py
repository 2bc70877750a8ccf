"""Texts cleaned of what is not their writer's style."""

import re
import unicodedata
from collections.abc import Collection
from functools import cached_property

import polars as pl

from somatlas.text.tokens import map_blocks, normalized, text_blocks

# Unicode's white space. To Python, \s is these four control characters too.
_CONTROL = re.compile("[\x1c-\x1f]")
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_URL = rf"(?i-u:https?://|\bwww\.)[^{_SPACES}]+"
# A type begins or ends a word, as in "INFPness" and "MrINFJ". With an x for an undecided letter, it stands alone.
_TYPE = "[ie][ns][tf][jp]"
_TYPE_NAME = rf"(?i-u:\b(?:{_TYPE}\w*|\w+{_TYPE}|[iex][nsx][tfx][jpx]))(?:['\u2019]?[sS])?(?-u:\b)"
_JOINT = r"[\s_-]+"
_COMBINING = r"[\p{M}\u1100-\u11ff]"  # marks, and the parts of Korean syllables
_CUT_WITHIN = 20  # a post is cut at the last space before the limit, and then gets three dots
_HOLE = "\0"
_GAP = f"[{_SPACES}]*{_HOLE}[{_SPACES}{_HOLE}]*"
_FEW_TEXTS, _FEW_CHARACTERS = 16, 4000  # Python's patterns are through with these before Polars has started


class Cleaner:
    """Puts one space in the place of whatever is removed. A null becomes an empty text."""

    def __init__(self, separator: str | None, truncated_at: int | None, mask: Collection[str], types: bool) -> None:
        self._separator, self._truncated_at, self._masks = separator, truncated_at, bool(mask)
        self._unwanted = [_URL, *[_TYPE_NAME] * types, *([_any_of(mask)] if mask else [])]

    def __call__(self, texts: pl.Series) -> pl.Series:
        if len(texts) <= _FEW_TEXTS and self._suit_python(few := texts.to_list()):
            return pl.Series("text", [*map(self._cleaned_in_python, few)], pl.String)
        return pl.concat(map_blocks(self._cleaned, text_blocks(texts)))

    def _suit_python(self, texts: list[str]) -> bool:
        """Whether the patterns are all that these texts need, and mean the same for them to Python."""
        if None in texts or len(text := "\n".join(texts)) > _FEW_CHARACTERS:
            return False
        if "\r" in text or (self._separator and self._separator in text):
            return False
        if self._masks:  # the two differ on what continues a word, and on which letters are one in another case
            return text.isascii() and self._unwanted[-1].isascii() and not _CONTROL.search(text)
        return unicodedata.is_normalized("NFC", text)

    def _cleaned_in_python(self, text: str) -> str:
        for pattern in self._compiled:
            text = pattern.sub(_HOLE, text)
        return (re.sub(_GAP, " ", text) if _HOLE in text else text).strip(_SPACES)

    @cached_property
    def _compiled(self) -> list[re.Pattern[str]]:
        """Where Polars turns Unicode off, Python turns ASCII on."""
        return [re.compile(re.sub(r"\(\?(i?)-u:", r"(?a\1:", pattern)) for pattern in self._unwanted]

    def _cleaned(self, texts: pl.Series) -> pl.Series:
        # How a system spells an accent or a line's end must not change the count of characters. Composing is slow.
        if len(apart := texts.str.contains(_COMBINING).arg_true()):
            texts = normalized(texts, apart, "NFC")
        return texts.to_frame("text").select(self._expression).to_series()

    @cached_property
    def _expression(self) -> pl.Expr:
        text = pl.col("text").str.replace_all("\r\n", "\n", literal=True)
        if self._separator:
            joined, post = text.str.contains(self._separator, literal=True), pl.element()
            if limit := self._truncated_at:
                cut = post.str.len_chars().is_between(limit - _CUT_WITHIN, limit + _CUT_WITHIN)
                post = pl.when(cut).then(post.str.strip_suffix("...")).otherwise(post)
            posts = text.str.strip_prefix("'").str.strip_suffix("'").str.split(self._separator)
            text = pl.when(joined).then(posts.list.eval(post).list.join(f" {_HOLE} ")).otherwise(text)
        for pattern in self._unwanted:
            text = text.str.replace_all(pattern, _HOLE)
        return text.str.replace_all(_GAP, " ").str.strip_chars()


def _any_of(words: Collection[str]) -> str:
    """A pattern for whole words in any case, in the plural and the possessive too.

    The parts of "new york" or "card_arrival" may be joined by spaces, hyphens or underscores.
    """
    options = []
    for word in sorted(sorted(words), key=len, reverse=True):
        # Scripts from Thai on in Unicode's order mostly have no spaces between words, and so no boundaries.
        first, last = (letter.isalnum() and letter < "\u0e00" for letter in (word[0], word[-1]))
        spelled = _JOINT.join(map(pl.escape_regex, re.split(rf"(?<=[^\W_]){_JOINT}(?=[^\W_])", word)))
        options.append(r"\b" * first + spelled + r"(?:['\u2019]?s)?\b" * last)
    return f"(?i){'|'.join(options)}"
