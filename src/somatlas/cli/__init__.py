"""The `somatlas` command: arguments and messages only.

Its modules import the library inside their commands, so that ``--help`` and mistakes in the options answer at once.
"""

import atexit
import gc
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Annotated

import typer

import somatlas
from somatlas.cli import interrupts, terminal
from somatlas.cli.assign import assign
from somatlas.cli.forecast import forecast
from somatlas.cli.help import Command
from somatlas.cli.map import make_map
from somatlas.cli.relocate import relocate
from somatlas.cli.study import study
from somatlas.cli.tree import tree

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "map": make_map,
    "assign": assign,
    "tree": tree,
    "relocate": relocate,
    "forecast": forecast,
    "study": study,
}
for _name, _command in _COMMANDS.items():
    _summary = (_command.__doc__ or "").partition("\n")[0]  # which Typer would cut short
    app.command(_name, cls=Command, no_args_is_help=True, short_help=_summary)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"somatlas {somatlas.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn a table or a pile of documents into a self-organizing map that you can explore."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the command, and exit with 0, or with 2 after a mistake in the input, 70 after a bug and 130 after Ctrl-C."""
    if args is None:
        # The process is ours. The imports make a great many objects and no garbage, and searching those again and
        # again, and once more at exit, would take a third of a small run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        terminal.replace_closed_streams()
    with (
        terminal.report_bugs(),
        terminal.report_mistakes(),
        interrupts.watch_for_ctrl_c() if args is None else nullcontext(),
    ):
        app(args, prog_name="somatlas")
