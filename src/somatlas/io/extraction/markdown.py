"""The front matter and the title of a Markdown or plain text."""

import re
import tomllib
from contextlib import suppress

import yaml

from somatlas.io.extraction.content import Content

_FRONT_MATTER = re.compile(r"(---|\+\+\+)\n((?:#.*\n|\n)*[\w-]+ ?[:=].*\n(?:.*\n){0,200}?)\1(?:\n|$)")
_PLAIN_ENTRY = re.compile(r"""(?m)^([\w-]+) ?[:=] *["']?(.*?)["']?$""")
_HEADING = re.compile(r"\s*(?:#{1,6}[ \t]+(\S.*)|(\S.*)\n={3,} *(?:\n|$))")
# Links, code, bold type, and the marks that may close a heading.
_DECORATION = re.compile(r"!?\[([^][]*)\]\([^()]*\)|`([^`]+)`|\*\*([^*]+)\*\*|(?<! ) +(?:#++ *$|\{#[\w-]+\})")
_QUOTATION_MARKS = re.compile(r"(?m)^> ?(?!>)")
_MAX_FIELD_LENGTH = 10_000
_MAX_ALIASES = 200  # in YAML, each * may repeat a long value that an & has named


def read_text(text: str, is_markdown: bool) -> Content:
    """Return a text without its front matter, whose entries are the fields. A heading at the top is a title too."""
    fields = {}
    if front := _FRONT_MATTER.match(text):
        fields, text = _parse_front_matter(front[2], front[1] == "+++"), text[front.end() :]
    if "title" not in fields and (heading := _HEADING.match(text[:2000])):
        title, changed = heading[1] or heading[2], 1
        while changed:  # they nest
            title, changed = _DECORATION.subn(r"\1\2\3", title)
        fields["title"] = title.strip()
    # In Markdown, a quotation is a part of the text, and must not pass for a quoted reply.
    return Content(_QUOTATION_MARKS.sub("", text) if is_markdown else text, fields)


def _parse_front_matter(source: str, is_toml: bool) -> dict[str, str]:
    """Return the entries that are a value or a list of values, which are joined by |. YAML's are all read as text."""
    entries = None
    with suppress(yaml.YAMLError, ValueError, RecursionError):  # such as a title with a colon and no quotation marks
        if is_toml:
            entries = tomllib.loads(source)
        elif source.count("*") <= _MAX_ALIASES or "&" not in source:
            entries = yaml.load(source, yaml.BaseLoader)
    fields = {}
    for key, value in (entries if isinstance(entries, dict) else dict(_PLAIN_ENTRY.findall(source))).items():
        items = (item for item in (value if isinstance(value, list) else [value]) if not isinstance(item, list | dict))
        if text := "|".join(str(item)[:_MAX_FIELD_LENGTH] for item in items)[:_MAX_FIELD_LENGTH].strip():
            fields["author" if key.lower() == "authors" else key.lower()] = text
    return fields
