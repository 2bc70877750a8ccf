"""Pages that are read from top to bottom: sections of paragraphs, tables and matplotlib figures."""

import base64
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from somatlas.page.html_file import render_document

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Sheet:
    """A table of text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Collection[int] = ()  # the columns that are set flush right
    marked: Collection[int] = ()  # the rows that stand out
    caption: str = ""


@dataclass
class Picture:
    """An image, whose `source` is a data URL."""

    source: str
    caption: str

    @classmethod
    def of(cls, figure: "Figure", caption: str) -> Self:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
        return cls("data:image/png;base64," + base64.b64encode(image.getvalue()).decode(), caption)


@dataclass
class Section:
    """A part is a paragraph, a `Sheet`, a `Picture`, or a tuple of the last two that stand side by side."""

    title: str
    parts: Sequence[str | Sheet | Picture | tuple[Sheet | Picture, ...]]


def render_report(title: str, subtitle: str, sections: Sequence[Section], command: str = "") -> str:
    """Return the report as one HTML document. `command` is the one that makes it again."""
    return render_document("report.html", title, ["report.css"], subtitle=subtitle, sections=sections, command=command)
