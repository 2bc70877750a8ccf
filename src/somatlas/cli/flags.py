"""The flag that sets each Python parameter, for messages that name one."""

from collections.abc import Mapping, Sequence

from typer.core import TyperCommand

from somatlas.cli.quoting import quote_word
from somatlas.errors import Message, Parameter

# Any other parameter's flag is its name with hyphens.
_FLAGS = {
    "n_clusters": "--clusters",
    "n_epochs": "--epochs",
    "n_winners": "--winners",
    "n_buddies": "--buddies",
    "n_threads": "--threads",
    "n_init": "--starts",
    "random_state": "--seed",
    "sample_weight": "--weight",
    "file_format": "--format",
    "path": "--out",
}


def spell_flags(text: str, command: TyperCommand | None) -> str:
    """Return `text` with each parameter as the flag of `command`. One that has no flag keeps its Python spelling."""
    if command is None or not isinstance(text, Message):
        return text
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return text.spell(lambda parameter: _spell_parameter(parameter, flags))


def _spell_parameter(parameter: Parameter, flags: set[str]) -> str:
    flag = _FLAGS.get(parameter.name, "--" + parameter.name.replace("_", "-"))
    negation = "--no-" + flag.removeprefix("--")
    if negation in flags and (parameter.value is False or (parameter.value is ... and flag not in flags)):
        return negation
    if flag not in flags:
        return str(parameter)
    if parameter.value is ... or parameter.value is True:
        return flag
    separator = "x" if parameter.name == "shape" else ","
    return f"{flag} {quote_word(_spell_value(parameter.value, separator))}"


def _spell_value(value: object, separator: str = ",") -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_spell_value(setting)}" for key, setting in value.items())
    if isinstance(value, Sequence) and not isinstance(value, str):
        return separator.join(map(str, value))
    return str(value)
