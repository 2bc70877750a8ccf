"""`somatlas tree`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somatlas._warnings import ignore_warnings
from somatlas.cli import options, terminal
from somatlas.cli.options import Format
from somatlas.cli.repeat import make_recipe
from somatlas.cli.results import Results, format_findings, name_clusters, prepare_query

if TYPE_CHECKING:
    from somatlas.methods.tree.atlas.estimator import TreeAtlas


def tree(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="A table, in any format that map reads.")],
    clusters: Annotated[int, typer.Option(min=1, metavar="K", help="The number of clusters.")],
    out: Annotated[Path | None, options.out_option("tree")] = None,
    file_format: options.TableFormat = Format.csv,
    force: options.Force = False,
    as_json: options.Json = False,
    no_rows: options.NoRows = False,
    edits: options.Edits = None,
    rule: Annotated[str, typer.Option(metavar="NAME", help="nearest, or original for the published one.")] = "nearest",
    metric: Annotated[str, typer.Option(metavar="NAME", help="euclidean, manhattan or cosine.")] = "euclidean",
    starts: Annotated[int | None, typer.Option(min=1, metavar="N", help="The starts to try. [default: 5]")] = None,
    label: options.Label = None,
    target: options.Target = None,
    names: options.Names = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    show: options.Show = None,
    weight: options.Weight = None,
    by: options.By = None,
    types: options.Types = None,
    missing: options.Missing = None,
    column_weights: options.ColumnWeights = None,
    transforms: options.Transforms = None,
    scale: options.Scale = "standard",
    seed: options.Seed = 0,
    threads: options.Threads = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    skip_rows: options.SkipRows = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Cluster a table as a tree, and write a page on which to read and edit it.

    Writes tree.html, rows.csv, nodes.csv, clusters.csv, segments.sql and model.somatlas.
    """
    results = Results(context, files, [edits, names], optional=["groups", "drivers"])
    results.expect(*["groups"] if by or len(files) > 1 else [], *["drivers"] if target else [])

    from somatlas.io.read import read_table

    table = read_table(files, **options.collect_read_options(context))
    results.expect_rows(table.frame.width)

    from sklearn.exceptions import ConvergenceWarning

    from somatlas import TreeAtlas
    from somatlas.atlas.view.wording import list_treatments

    atlas = TreeAtlas(
        clusters,
        rule=rule,
        metric=metric,
        n_init=starts,
        edits=edits,
        n_threads=threads,
        random_state=seed,
        **options.collect_column_options(context),
    )
    with ignore_warnings(ConvergenceWarning):  # an error follows, and says the same
        atlas.fit(table)
    from somatlas.page.render import name_texts_folder

    texts = name_texts_folder(results.files.page)
    page = atlas._render(results.title, not no_rows, make_recipe(context), texts)
    others = {f"{texts}/{name}": writer for name, writer in page.files.items()}
    query, agreement = prepare_query(atlas)
    results.write(atlas, page.html, others | query, rows=results.table(atlas.rows_, table.typed))
    assert atlas._report is not None
    terminal.note_columns(list_treatments(atlas._report.statuses), atlas.notes_)
    results.report(atlas, partial(_format_results, atlas), page.contents.summary, **agreement)


def _format_results(atlas: "TreeAtlas") -> list[str]:
    """The summary, what the edits did, and the tree with a line for each node."""
    from somatlas.methods.tree.atlas.view import summarize_tree

    nodes = atlas.nodes_.select("left", "right", "som_cluster", "size", "share", "description").rows()
    names = name_clusters(atlas)
    heading = f"      Rows {'Weight' if atlas.weight else 'Share':>7}  What sets it apart"
    lines = [*summarize_tree(atlas.summary_), *map(repr, atlas.changes_), "", heading]
    stack = [(len(nodes) - 1, "", "")]
    while stack:
        node, stem, indent = stack.pop()
        left, right, cluster, size, share, words = nodes[node]
        if cluster is None:
            stack += [(right, f"{indent}└─ ", f"{indent}   "), (left, f"{indent}├─ ", f"{indent}│  ")]
        else:
            words = f"Cluster {cluster} ({names[cluster]}): {words}"
        lines.append(f"{size:>10,} {share:>7.1%}  {stem}{words}")
    return lines + format_findings(atlas)
