"""Names and words as people type them: when two are the same, and how to quote them in a message."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Literal, Self

from somatlas.errors import Message

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_START = r"\s*[=+\-@＝＋－＠]|[\t\r]"  # noqa: RUF001

# What stands for "no value" among numbers or dates, in lower case.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "\\n", "none", "nil", "missing"}
    | {"?", ".", "..", "...", ":", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!", "#field!"}
    | {"#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data", "#python!", "#external!"}
)

_UNSEEN = re.compile(f"^'(?={FORMULA_START})|[\0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}]")
# Every combining mark is in this class, with the two half-width kana marks that decompose into one.
_RUN_OF_MARKS = re.compile("((?:[^\\w\0-\u02ff]|[\uff9e\uff9f]){30})")
_MOST_NOTES_OF_A_TOPIC = 2


def normalize(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Apply a Unicode normal form in linear time.

    Python sorts a run of combining marks in quadratic time. No script needs a run of over 30, so longer ones are cut.
    """
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, part) for part in _RUN_OF_MARKS.split(text))


def tidy(text: str) -> str:
    """Drop what a reader cannot see: stray spaces, and the apostrophe that keeps a cell from being a formula."""
    return " ".join(normalize("NFC", _UNSEEN.sub("", text)).split())


def match_key(text: str) -> str:
    """Return a key that is equal for spellings which differ only in spaces, letter case or Unicode form."""
    return normalize("NFKC", tidy(text)).casefold()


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
    """Write a count with its noun, in the plural if it needs one."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


class Note(Message):
    """A note about a `column`. `merged` sums up the notes of many columns that share a `topic`."""

    topic: str = ""
    column: str = ""
    members: Sequence["Note"] = ()  # the notes that this one sums up

    @classmethod
    def of_texts(cls, *texts: str) -> Self:
        """Make a note of some texts, and keep the parameters in them."""
        return cls(*Message(*texts).parts)

    def about(self, topic: str, column: str) -> Self:
        """Set the topic and the column, and return the note."""
        self.topic, self.column = topic, column
        return self

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Message, self.parts


class Listing(Note):
    """A note that names the first few of `total` places. `wording` gets those in words, and the total.

    The notes of a table's pieces can be `merged` into the one that the whole table would get.
    """

    wording: Callable[[str, int], str]
    places: list[str]
    total: int
    most: int

    @classmethod
    def of(cls, wording: Callable[[str, int], str], places: list[str], total: int, most: int = 3) -> Self:
        note = cls.of_texts(wording(listed(places, most, total), total))
        note.wording, note.places, note.total, note.most = wording, places[:most], total, most
        return note


def merged(notes: Iterable[str]) -> list[str]:
    """Drop repeated notes, join the listings that differ only in their places, and sum up those of one topic.

    The result can be merged again with more notes.
    """
    distinct: dict[str, str] = {}
    for note in chain.from_iterable(getattr(given, "members", ()) or [given] for given in notes):
        key = note.wording("", 0) if isinstance(note, Listing) else note
        if isinstance(earlier := distinct.get(key), Listing) and isinstance(note, Listing):
            note = Listing.of(note.wording, earlier.places + note.places, earlier.total + note.total, note.most)
            note.about(earlier.topic, earlier.column)
        distinct[key] = note

    topics: dict[str, list[Note]] = {}
    for note in distinct.values():
        if isinstance(note, Note) and note.topic:
            topics.setdefault(note.topic, []).append(note)
    result = []
    for note in distinct.values():
        alike = topics.get(note.topic, []) if isinstance(note, Note) else []
        if len(alike) <= _MOST_NOTES_OF_A_TOPIC:
            result.append(note)
        elif note is alike[0]:
            result.append(_sum_up(alike))
    return result


def _sum_up(notes: Sequence[Note]) -> Note:
    first, *others = notes
    columns = listed([quoted(note.column) for note in others], 5)
    summary = type(first).of_texts(first, f" Likewise in {counted(len(others), 'other column')}: {columns}.")
    summary.members = notes
    return summary
