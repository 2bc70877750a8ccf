"""The counts of texts' style, in one pass over their characters.

A text is its code points, and ends with a 0. The marks that are counted are all in ASCII.
"""

from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import inlined, kernel

# The kinds of characters.
LETTER = 1
MARK = 2
PUNCTUATION = 4
_APOSTROPHE, _CURLY_APOSTROPHE, _QUESTION, _EXCLAMATION, _DOT = map(ord, "'\u2019?!.")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Lexicon(NamedTuple):
    """A hash table of words with linear probing, in which -1 marks a free slot."""

    points: np.ndarray  # the words, each with a 0 after it
    starts: np.ndarray  # of each slot's word. Their number is a power of 2
    lists: np.ndarray  # for each slot, a bit for each of the six lists that holds its word


@inlined
def _straighten(point: int) -> int | np.intp:
    return _APOSTROPHE if point == _CURLY_APOSTROPHE else np.intp(point)


@inlined
def _equals_entry(lexicon: Lexicon, entry: int, points: np.ndarray, start: int, stop: int) -> bool:
    for at in range(start, stop):
        if lexicon.points[entry + at - start] != _straighten(points[at]):
            return False
    return lexicon.points[entry + stop - start] == 0


@inlined
def _find_slot(lexicon: Lexicon, points: np.ndarray, start: int, stop: int) -> np.intp:
    """The slot of a word, or the free one that it would take."""
    hashed, last = np.uint64(0), len(lexicon.starts) - 1
    for at in range(start, stop):
        hashed = (hashed + np.uint64(_straighten(points[at]))) * _HASH_MULTIPLIER
    slot = np.intp(hashed >> np.uint64(32)) & last
    while lexicon.starts[slot] >= 0 and not _equals_entry(lexicon, lexicon.starts[slot], points, start, stop):
        slot = (slot + 1) & last
    return slot


@kernel
def fill(lexicon: Lexicon, lists: np.ndarray) -> None:
    """Give each word its slot. `lists` has the bit of each, and a word may come once for each list."""
    start = 0
    for bit in lists:
        stop = start
        while lexicon.points[stop]:
            stop += 1
        slot = _find_slot(lexicon, lexicon.points, start, stop)
        lexicon.starts[slot] = start
        lexicon.lists[slot] |= bit
        start = stop + 1


@inlined
def _find_word_end(points: np.ndarray, at: int, kinds: np.ndarray) -> int:
    while kinds[points[at]] & (LETTER | MARK) or (
        _straighten(points[at]) == _APOSTROPHE and kinds[points[at + 1]] & LETTER
    ):
        at += 1
    return at


@kernel
def count(points: np.ndarray, kinds: np.ndarray, lexicon: Lexicon, out: np.ndarray) -> None:
    """Add to each text's row all the twelve counts but that of its characters. `kinds` covers every code point here."""
    at = 0
    for row in out:
        while points[at]:
            point = points[at]
            if kinds[point] & LETTER:
                start, at = at, _find_word_end(points, at, kinds)
                row[0] += 1
                for inner in range(start, at):
                    if points[inner] == _APOSTROPHE:
                        row[2] += 1
                lists = lexicon.lists[_find_slot(lexicon, points, start, at)]
                if lists:
                    for bit in range(6):
                        row[6 + bit] += lists >> bit & 1
                continue
            if kinds[point] & PUNCTUATION:
                row[2] += 1
                row[3] += point == _QUESTION
                row[4] += point == _EXCLAMATION
                row[5] += point == _DOT and points[at + 1] == _DOT and points[at + 2] != _DOT  # a run's last two
            at += 1
        at += 1
