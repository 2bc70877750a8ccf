"""The kinds of file that a field of work takes over from `somatlas map`, each with its own options and results."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import typer

from somatlas.errors import InputError

_OF_EVERY_KIND = ("files", "model", "out", "force", "as_json")


class FileKind(NamedTuple):
    """Files that `make_map` maps, given the command's context and their paths. Its `options` are for it alone."""

    name: str  # in the plural, for messages
    matches: Callable[[Path], bool]
    make_map: Callable[[typer.Context, list[Path]], None]
    options: Collection[str] = ()


def take_over(context: typer.Context, files: list[Path], kinds: Sequence[FileKind]) -> bool:
    """Map the `files` if they are of one of the `kinds`, and return whether they were."""
    kind = next((kind for kind in kinds if any(map(kind.matches, files))), None)
    for other in kinds:
        for name, flag in _list_given(context).items():
            if name in other.options and not (kind and name in kind.options):
                raise InputError(f"{flag} applies to {other.name}, and {files[0]} is not one.")
    if kind is None:
        return False
    if strangers := [file for file in files if not kind.matches(file)]:
        raise InputError(f"{strangers[0]} is of another kind than the {kind.name} beside it. Map each kind by itself.")
    kind.make_map(context, files)
    return True


def refuse_other_options(context: typer.Context, taken: Collection[str], kind: str) -> None:
    """Raise for an option that was given, and is neither among the parameters `taken` nor one for the results."""
    for name, flag in _list_given(context).items():
        if name not in (*taken, *_OF_EVERY_KIND):
            raise InputError(f"{flag} does not apply to {kind}.")


def _list_given(context: typer.Context) -> dict[str, str]:
    """Return the flag of each parameter that is on the command line."""
    sources = ((each, context.get_parameter_source(each.name or "")) for each in context.command.params)
    return {each.name or "": each.opts[0] for each, source in sources if source and source.name == "COMMANDLINE"}
