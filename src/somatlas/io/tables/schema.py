"""What is known about a table apart from its cells: how to read its file, and what the source says of each column."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, TypedDict

from somatlas.errors import InputError


@dataclass(frozen=True)
class ColumnInfo:
    """What a source declares about one of its columns.

    Attributes
    ----------
    title : str or None
        A longer name, such as the text of a survey's question or a variable label of SPSS.
    kind : {"number", "category", "ordered", "text", "date"} or None
        The declared type.
    levels : tuple of str
        The declared categories as the cells spell them. If `kind` is "ordered", the lowest comes first.
    value_labels : dict
        The label of each code. If all of a column's codes have a label, its cells hold the labels.
    missing : tuple of str
        The cells that stand for a missing value, such as ``"99"`` or ``"Refused"``. They are still in the column.
    """

    title: str | None = None
    kind: Literal["number", "category", "ordered", "text", "date"] | None = None
    levels: tuple[str, ...] = ()
    value_labels: Mapping[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """Where the table lay in a text file or a workbook. A model stores it, to read new files in the same way.

    Attributes
    ----------
    names : tuple of str
        The names of the columns, in the file's order.
    skip_rows : int
        The number of rows above the header or, if there is none, above the data.
    header_rows : int
        The number of rows from there to the data: 0 without a header, 3 for an export of Qualtrics.
    checksum : int
        A CRC-32 of all the rows above the data, by which the same rows are known in another file.
    sheet, separator, encoding : str or None
        Those that were given or detected. The encoding is kept only if it is not one of Unicode's.
    """

    names: tuple[str, ...] = ()
    skip_rows: int = 0
    header_rows: int = 1
    checksum: int = 0
    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the layout as JSON values."""
        return asdict(self) | {"names": list(self.names)}

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Self:
        """Check a stored layout, and return it.

        Parameters
        ----------
        state : dict
            What `to_dict` returned.
        """
        match state:
            case {
                "names": list(names),
                "skip_rows": int(above),
                "header_rows": int(header),
                "checksum": int(),
                "sheet": str() | None,
                "separator": str() | None,
                "encoding": str() | None,
            } if min(above, header) >= 0 and all(isinstance(name, str) for name in names):
                return cls(tuple(names), *(state[item.name] for item in fields(cls)[1:]))
        raise InputError("The stored layout of the table is damaged.")


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `read_table` that say how to read a file. None means that it is detected.

    Attributes
    ----------
    sheet, separator, encoding, header_row, skip_rows, layout
        As for `read_table`.
    """

    sheet: str | int | None
    separator: str | None
    encoding: str | None
    header_row: int | None
    skip_rows: int | None
    layout: Layout | None
