"""Messages name a parameter in Python, and its flag in the command."""

import warnings

import pytest
import typer

from somatlas.cli import app, terminal
from somatlas.errors import InputError, Message, Parameter

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize(
    ("command", "parameter", "spelled"),
    [
        ("map", Parameter("n_clusters"), "--clusters"),
        ("map", Parameter("random_state", 3), "--seed 3"),
        ("map", Parameter("header_row", 0), "--header-row 0"),
        ("map", Parameter("shape", (20, 30)), "--shape 20x30"),
        ("map", Parameter("ignore", ["a", "b c"]), '--ignore "a,b c"'),
        ("map", Parameter("types", {"a": "number"}), "--types a=number"),
        ("map", Parameter("force", True), "--force"),
        ("map", Parameter("rows", False), "--no-rows"),
        ("map", Parameter("stream", False), "--no-stream"),
        ("tree", Parameter("n_init"), "--starts"),
        ("forecast", Parameter("date"), "--date"),
        ("forecast", Parameter("date", False), "--no-date"),
        ("relocate", Parameter("polish"), "--no-polish"),
        ("relocate", Parameter("n_clusters", 2), "n_clusters=2"),
    ],
)
def test_a_parameter_is_spelled_as_the_running_commands_flag(command, parameter, spelled):
    with terminal.running(COMMANDS[command]):
        assert terminal.spell(Message("Pass ", parameter, ".")) == f"Pass {spelled}."


def test_errors_warnings_and_notes_name_flags(capsys):
    def command():
        terminal.note(Message("See ", Parameter("n_epochs"), "."))
        warnings.simplefilter("always")
        warnings.warn(Message("Mind ", Parameter("n_threads"), "."), stacklevel=1)
        raise InputError(Parameter("n_clusters"), " is too large.")

    with pytest.raises(SystemExit, match="2"), terminal.running(COMMANDS["map"]):
        command()
    assert capsys.readouterr().err.splitlines() == [
        "See --epochs.",
        "Warning: Mind --threads.",
        "Error: --clusters is too large.",
    ]


def test_any_other_error_is_reported_as_a_bug(run, monkeypatch):
    monkeypatch.setattr("somatlas.io.read.read_table", lambda *_, **__: int("not ours"))
    result = run("tree", "t.csv", "--clusters", "2")
    assert (result.status, result.out) == (70, "")
    assert result.err.startswith("Traceback")
    assert "ValueError: invalid literal" in result.err
    assert "bug in somatlas" in result.err.splitlines()[-1]
