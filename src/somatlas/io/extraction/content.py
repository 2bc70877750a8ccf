"""What every format's reader returns."""

from datetime import datetime
from typing import NamedTuple

LINE_END_HYPHEN = "\ufffe"  # stands for one that may belong to the word, or may only have broken it


class Content(NamedTuple):
    """A document's text, its `fields` such as title, author and date, and the `fault` that kept it from being read."""

    text: str
    fields: dict[str, str]
    fault: str = ""


def make_content(text: str, title: str | None, author: str | None, date: datetime | str | None) -> Content:
    """Return a text with those of its fields that are filled. A time is kept as its writer's clock showed it."""
    date = date.replace(tzinfo=None).isoformat(" ", "seconds") if isinstance(date, datetime) else date
    fields = {"title": title, "author": author, "date": date}
    return Content(text.strip(), {name: " ".join(value.split()) for name, value in fields.items() if value})
