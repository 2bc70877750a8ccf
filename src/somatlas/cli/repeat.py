"""The command line that repeats a run."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from somatlas.cli import terminal
from somatlas.cli.quoting import quote_word

if TYPE_CHECKING:
    from somatlas.page.content import Recipe

_NO_EFFECT = ("out", "force", "as_json", "threads", "checkpoint", "scratch")
_MAY_BE_PATHS = ("embed", "stop_words")


def make_recipe(context: typer.Context) -> "Recipe":
    """Return the running command, and the same with the edits that its page saves."""
    from somatlas.page.content import Recipe

    with_edits = f"{spell_command(context, without='edits')} --edits edits.json"
    return Recipe(spell_command(context), with_edits, terminal.spell)


def spell_command(context: typer.Context, without: str = "") -> str:
    """Spell the running command with the options that were given.

    It goes into a page that is passed on, so it has relative paths as they were typed, and of others only the name.
    """
    words = ["somatlas", context.info_name or ""]
    for parameter in context.command.params:
        name = parameter.name or ""
        source, given = context.get_parameter_source(name), context.params.get(name)
        if name in (*_NO_EFFECT, without) or source is None or source.name != "COMMANDLINE":
            continue
        if name == "scheduler":  # its address is nobody else's business, and a stream gives the same map without it
            words += ["--stream"] if context.params["stream"] is None else []
            continue
        option = parameter.opts[:1] if parameter.param_type_name == "option" else []
        for value in given if isinstance(given, list | tuple) else [given]:
            is_path = isinstance(value, Path) or name in _MAY_BE_PATHS
            text = _spell_path(str(value)) if is_path else str(value)
            words += option if value is True else parameter.secondary_opts if value is False else [*option, text]
    return " ".join(map(quote_word, words))


def _spell_path(text: str) -> str:
    """Every system reads forward slashes, and no shell needs them quoted."""
    return Path(text).name if Path(text).anchor else text.replace(os.sep, "/")
