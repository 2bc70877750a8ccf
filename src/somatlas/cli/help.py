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
        return [*(_spell_usage(parameter) for parameter in self.params if parameter.required), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            section = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
            sections[section].append((_spell_usage(parameter), _explain(parameter)))
        for section, entries in sections.items():
            with formatter.section(section):
                formatter.write_dl(entries, col_max=24)


def _spell_usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar if parameter.nargs == 1 else f"{parameter.metavar}..."
    names = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar}"


def _explain(parameter: Any) -> str:
    has_default = parameter.default is not None and not getattr(parameter, "is_flag", True)
    return f"{parameter.help} [default: {parameter.default}]" if has_default else parameter.help
