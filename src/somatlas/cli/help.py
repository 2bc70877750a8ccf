"""A command's help, in sections and without the Python types and ranges that Typer would show."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from somatlas.cli import terminal


class Command(TyperCommand):
    """An option's ``rich_help_panel`` names its section. The command's own options, which have none, come first."""

    def invoke(self, ctx: Any) -> Any:
        with terminal.running(self):
            return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(_spelled(own) for own in self.params if own.required), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for own in self.get_params(ctx):
            section = getattr(own, "rich_help_panel", None) or f"{own.param_type_name.title()}s"
            sections[section].append((_spelled(own), _explained(own)))
        for section, entries in sections.items():
            with formatter.section(section):
                formatter.write_dl(entries, col_max=24)


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar + "..." * (parameter.nargs != 1)
    names = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar}"


def _explained(parameter: Any) -> str:
    has_default = parameter.default is not None and not getattr(parameter, "is_flag", True)
    return parameter.help + f" [default: {parameter.default}]" * has_default
