"""Names and words as people type them: when two are the same, and how to quote them in a message."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Self

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_START = r"\s*[=+\-@＝＋－＠]|[\t\r]"  # noqa: RUF001

# What stands for "no value" among numbers or dates, in lower case.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "\\n", "none", "nil", "missing"}
    | {"?", ".", "..", "...", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)

_UNSEEN = re.compile(f"^'(?={FORMULA_START})|[\0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}]")


def tidy(text: str) -> str:
    """Drop what a reader cannot see: stray spaces, and the apostrophe that keeps a cell from being a formula."""
    return " ".join(unicodedata.normalize("NFC", _UNSEEN.sub("", text)).split())


def match_key(text: str) -> str:
    """Return a key that is equal for spellings which differ only in spaces, letter case or Unicode form."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def name_key(name: str) -> str:
    """Return a key that is equal for ``Body Mass``, ``body_mass`` and ``bodyMass``."""
    return re.sub(r"(?<=\w)[-_. ]+(?=\w)", "", match_key(name))


def name_keys(names: Iterable[str]) -> set[str]:
    """Return the keys of `names`, each of which may also be a list with commas."""
    return {name_key(part) for name in names for part in (name, *name.split(","))} - {""}


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the repeats among `names`: ``a, a`` becomes ``a, a_2``."""
    wanted = list(names)
    if len(taken := set(wanted)) == len(wanted):
        return wanted
    last_number: dict[str, int] = {}
    result = []
    for name in wanted:
        unique = name
        while name in last_number and unique in taken:
            last_number[name] += 1
            unique = f"{name}_{last_number[name]}"
        last_number.setdefault(name, 1)
        taken.add(unique)
        result.append(unique)
    return result


def quoted(text: object) -> str:
    """Quote a user's text for a message, cut short and with control characters spelled out."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[str], most: int = 8, total: int | None = None) -> str:
    """Join the first few `items`, and count the rest of `total`."""
    shown = items[:most]
    rest = (len(items) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


class Listing(str):
    """A note that names the first few of `total` places. `wording` gets those in words, and the total.

    The notes of a table's pieces can be `merged` into the one that the whole table would get.
    """

    wording: Callable[[str, int], str]
    places: list[str]
    total: int
    most: int

    @classmethod
    def of(cls, wording: Callable[[str, int], str], places: list[str], total: int, most: int = 3) -> Self:
        note = cls(wording(listed(places, most, total), total))
        note.wording, note.places, note.total, note.most = wording, places[:most], total, most
        return note

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def merged(notes: Iterable[str]) -> list[str]:
    """Drop the repeats among `notes`, and join the listings that differ only in their places."""
    found: dict[str, str] = {}
    for note in notes:
        key = note.wording("", 0) if isinstance(note, Listing) else note
        if isinstance(earlier := found.get(key), Listing) and isinstance(note, Listing):
            note = Listing.of(note.wording, earlier.places + note.places, earlier.total + note.total, note.most)
        found[key] = note
    return list(found.values())
