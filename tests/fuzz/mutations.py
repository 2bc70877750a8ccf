"""Ways to damage a file: in its bytes, in its fields, and in the tree of values that it holds."""

import math
import re
from copy import copy

import numpy as np

GONE = object()
VALUES = [
    *[GONE, None, True, 0, -1, 3, 0.5, 10**9, 2**63, 10**400, 1e300, 1e-320, math.nan, math.inf],
    *["", "x", "\ud800", [], [None], ["x"], [[1]], [10**9, 10**9], {}, {"x": 1}],
]
FIELDS = [
    *[
        b"",
        b"0",
        b"-1",
        b"1",
        b"9",
        b"999999999",
        b"9" * 15,
        b"9" * 19,
        b"9" * 5000,
        b"1e308",
        b"1e999",
        b"0.5",
        b"nan",
    ],
    *[b"x", b"%", b"#", b"#n", b"#l", b":", b"999999999:1", b"1:1", b"weight=", b"fixed=1,", b"\0", b"\xff", b"\t\t"],
    *[text.encode() for text in ("\u00b2", "\u0663", "\u00a0", "\u2028", "\x1c", "\x0b", "\n", "\n%", '"')],
]

TOKENS = [
    *FIELDS,
    *[bytes([mark]) for mark in b" \t\r,;|'\\/()[]{}<>=+-*^.&`@e"],
    *[
        b"00",
        b"24",
        b"60",
        b"0000",
        b"9999",
        b"9" * 400,
        b"e-400",
        b"e307",
        b"inf",
        b"\\ud800",
        b"null",
        b"\xef\xbb\xbf",
    ],
    *[text.encode() for text in "\u00b0\u0130\u0301\u2212\u00bd\uff15\uffff\U0001d7d7"],
]
STRETCH = 100_000  # a pattern that backtracks takes minutes for so many repeats


def damaged_bytes(content, rng):
    """With a few bytes changed, or a stretch lost, doubled or cut off."""
    start, stop = np.sort(rng.integers(len(content), size=2))
    changed = bytearray(content)
    for place in rng.integers(len(content), size=rng.integers(1, 4)):
        changed[place] = rng.integers(256)
    cuts = [content[:start], content[:start] + content[stop:], content[:stop] + content[start:]]
    return [*cuts, *[bytes(changed)] * 3][rng.integers(6)]


def damaged_fields(content, rng):
    """With a few fields or blanks replaced, above all in the header."""
    parts = re.split(rb"(\s+)", content)
    for _ in range(rng.integers(1, 4)):
        parts[int(len(parts) * rng.random() ** 2)] = FIELDS[rng.integers(len(FIELDS))]
    return b"".join(parts)


def damaged_tokens(content, rng):
    """With a few numbers, words or signs replaced, or with others put before them."""
    parts = re.findall(rb"(?s)\{\}|\d+|[A-Za-z]+|[\x80-\xff]+|.", content)
    for place in rng.integers(len(parts), size=rng.integers(1, 3)):
        parts[place] = TOKENS[rng.integers(len(TOKENS))] + parts[place] * rng.integers(2)
    return b"".join(parts)


def stretched(content, rng):
    """With a long run of a few of its own bytes, or of a sign or a blank."""
    start = rng.integers(len(content))
    runs = content[start : start + rng.integers(1, 6)], bytes([rng.choice(list(b' \n\t0a,."([{*'))])
    run = runs[rng.integers(2)]
    return content[:start] + run * (STRETCH // len(run)) + content[start:]


def places(tree, path=()):
    """The path and the value of everything in a tree of dicts and lists. Of a long list, only the ends."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in (0, len(tree) - 1) if isinstance(tree, list) and len(tree) > 6 else keys:
        yield (*path, key), tree[key]
        yield from places(tree[key], (*path, key))


def replaced(tree, path, value):
    if not path:
        return value
    tree = copy(tree)
    tree[path[0]] = replaced(tree[path[0]], path[1:], value)
    if tree[path[0]] is GONE:
        del tree[path[0]]
    return tree


def stand_ins(value, arrays):
    """Values of other types, and ones that are nearly right."""
    others = VALUES + [np.ones(2), np.array(1)] * arrays
    if isinstance(value, np.ndarray):
        return [GONE, None, 0, "x", [], value.tolist(), *_like_array(np.atleast_1d(value))]
    if isinstance(value, list):
        return [*others, value[:-1], value + value[-1:], value[::-1], value[:1] * len(value)]
    if type(value) in (int, float):
        return [*others, value + 1, value - 1, -value, float(value), str(value)]
    return others


def _like_array(array):
    yield from (array[:-1], array[:0], array[..., :-1], array[..., :0], array[..., :1], array[None], array[..., None])
    yield from (array.T, array[::-1], array.ravel(), np.concatenate([array] * 2), np.concatenate([array] * 2, -1))
    yield from (np.asfortranarray(array), np.zeros_like(array), np.ones_like(array), np.zeros((), array.dtype))
    yield np.empty((10**12, 0), array.dtype)
    with np.errstate(all="ignore"):
        yield from (array.astype(dtype) for dtype in ("?", "u1", "i1", "u8", ">i8", "f2", "f4", ">f8", np.longdouble))
    floats = array.dtype.kind == "f"
    for odd in (math.nan, math.inf, -1, 1e308, 1e-320) if floats else (-1, -2, array.max(initial=0) + 1, 2**40):
        changed = array.astype(np.float64 if floats else np.int64)
        changed.flat[-1:] = odd
        yield from (changed, np.full_like(changed, odd))
