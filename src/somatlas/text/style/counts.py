"""The twelve counts of cleaned texts."""

from collections.abc import Collection, Sequence
from functools import cache, lru_cache

import numpy as np
import polars as pl

from somatlas.text.style import kernels
from somatlas.text.tokens import map_blocks, split_blocks

_KINDS = {kernels.LETTER: r"\p{L}", kernels.MARK: r"\p{M}", kernels.PUNCTUATION: "[[:punct:]]"}
_WORD = r"\p{L}[\p{L}\p{M}]*(?:'\p{L}[\p{L}\p{M}]*)*"  # as the kernel finds them
_PRONOUN_LISTS = (2, 3)
_CONTRACTIONS = ("", "'m", "'re", "'s", "'ve", "'d", "'ll")  # "I'm" and "they've" are references too


@lru_cache(maxsize=4)
def build_lexicon(lists: Sequence[Collection[str]]) -> kernels.Lexicon:
    entries = [
        (word + ending, 1 << bit)
        for bit, words in enumerate(lists)
        for ending in (_CONTRACTIONS if bit in _PRONOUN_LISTS else ("",))
        for word in words
        if "\0" not in word
    ]
    size = 4 << len(entries).bit_length()
    points = _encode_code_points([word for word, _ in entries])
    lexicon = kernels.Lexicon(points, np.full(size, -1, np.int32), np.zeros(size, np.uint8))
    kernels.fill(lexicon, np.array([bit for _, bit in entries], np.uint8))
    return lexicon


def find_uncountable(entries: Collection[str]) -> list[str]:
    """The entries of a word list that no word can equal, such as phrases and emoticons."""
    given = pl.Series(sorted(entries), dtype=pl.String)
    return given.filter(~given.str.contains(f"^{_WORD}$")).to_list()


def count_attributes(texts: pl.Series, lexicon: kernels.Lexicon) -> np.ndarray:
    """The (n, 12) counts. The texts hold no NUL, as cleaning leaves none."""
    return np.concatenate(map_blocks(lambda block: _count_block(block.to_list(), lexicon), split_blocks(texts)))


def _count_block(texts: list[str], lexicon: kernels.Lexicon) -> np.ndarray:
    points = _encode_code_points([*map(str.lower, texts)])
    counts = np.zeros((len(texts), 12))
    counts[:, 1] = [*map(len, texts)]
    kernels.count(points, _classify_code_points(max(7, int(points.max()).bit_length())), lexicon, counts)
    return counts


def _encode_code_points(texts: list[str]) -> np.ndarray:
    """Return the texts as one array of code points, with a 0 after each text."""
    return np.frombuffer(("\0".join(texts) + "\0").encode("utf-32-le", "surrogatepass"), np.uint32)


@cache
def _classify_code_points(bits: int) -> np.ndarray:
    """The kind of each code point of so many bits. Unlike Python, Polars has the same Unicode in every version."""
    points = np.arange(min(2**bits, 0x110000), dtype="<u4")
    letters = pl.Series([*points.tobytes().decode("utf-32-le", "replace")])
    return np.array([*_KINDS], np.uint8) @ np.array([letters.str.contains(pattern) for pattern in _KINDS.values()])
