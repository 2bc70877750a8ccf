"""`somatlas study`."""

import textwrap
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somatlas.cli import options, terminal
from somatlas.cli.options import Format, text_option
from somatlas.cli.repeat import spell_command
from somatlas.cli.results import Results
from somatlas.errors import InputError

if TYPE_CHECKING:
    from somatlas.methods.cognitive.study.estimator import Study

_LISTS = {"self": "self_words", "others": "other_words"} | {n: n for n in ("positive", "negative", "emotion", "reason")}


def study(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="A table with a text and a label in each row.")],
    text: Annotated[str, text_option("COL", "The column of texts.")],
    label: Annotated[str, text_option("COL", "The column of their classes.")],
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="The balanced draws to train every map on.")] = 10,
    out: Annotated[Path | None, options.out_option("study")] = None,
    file_format: options.TableFormat = Format.csv,
    force: options.Force = False,
    as_json: options.Json = False,
    per_class: Annotated[
        int | None, text_option("N", "The texts to draw of each class. [default: all of the smallest, up to 256]")
    ] = None,
    min_class: Annotated[int | None, text_option("N", "Leave out the classes with fewer texts.")] = None,
    mask: Annotated[
        list[str] | None, text_option("A,B", "Remove these words, besides the classes' and the types' names.")
    ] = None,
    unmasked: Annotated[bool, typer.Option("--unmasked", help="Leave those names in the texts.")] = False,
    word_lists: Annotated[
        list[str] | None, text_option("LIST=FILE,..", f"Count FILE's words, one to a line, as {', '.join(_LISTS)}.")
    ] = None,
    per_word: Annotated[bool, typer.Option("--per-word", help="Use rates for each word instead of counts.")] = False,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="The most epochs that a map gets.")] = 40,
    no_sweep: Annotated[bool, typer.Option("--no-sweep", help="Leave out the sweep of grid sizes.")] = False,
    keep: Annotated[
        str,
        typer.Option(metavar="MAP", help="The map to save: best, 1 to 36, correlation, kronecker, learned or words."),
    ] = "best",
    ratio: Annotated[
        float, typer.Option(min=1, metavar="R", help="Give a second class within R times the first's distance.")
    ] = 1.5,
    missing: options.Missing = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    skip_rows: options.SkipRows = None,
) -> None:
    """Try the 36 configurations of a cognitive map on labelled texts.

    Writes study.html, results.csv, alternatives.csv, sweep.csv, runs.csv and model.somatlas. After an interruption,
    the same command goes on where it stopped.
    """
    list_files = {name: Path(path) for name, path in (options.parse_settings(word_lists, "--word-lists") or {}).items()}
    if unknown := list_files.keys() - _LISTS.keys():
        raise InputError(f"--word-lists takes {', '.join(_LISTS)}. It got {min(unknown)!r}.")
    results = Results(context, files, list_files.values(), optional=["sweep"] if no_sweep else [])

    from somatlas.io.read import read_table
    from somatlas.io.word_lists import read_word_list

    table = read_table(files, text=[text], **options.collect_read_options(context))
    lists: dict[str, Any] = {_LISTS[name]: read_word_list(path) for name, path in list_files.items()}

    from somatlas import Study
    from somatlas.text import StyleAttributes

    masked = [word for entry in mask or () for word in entry.split(",")]
    model = Study(
        text,
        label=label,
        missing=missing or None,
        runs=runs,
        per_class=per_class,
        min_class=min_class,
        attributes=StyleAttributes(**lists, per_word=per_word, mask=masked, mask_types=not unmasked),
        mask_labels=not unmasked,
        n_epochs=epochs,
        sweep=not no_sweep,
        keep=keep,
        ratio=ratio,
        checkpoint=results.folder.path,
        n_threads=threads,
        random_state=seed,
    )
    plan = model._prepare(table)
    terminal.note(*plan.notes)
    try:
        model._train(plan)
    except KeyboardInterrupt:
        terminal.note("Stopped. The same command goes on from the maps that are done.")
        raise

    results.write(model, model._page(results.title, spell_command(context)))
    results.report(model, partial(_format_results, model), model._describe_page(), findings=model.findings_)


def _format_results(model: "Study") -> list[str]:
    paragraphs = [textwrap.wrap(terminal.spell(paragraph), 110) for paragraph in model._describe_outcome()]
    return [line for paragraph in paragraphs for line in (*paragraph, "")][:-1]
