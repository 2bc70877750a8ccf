"""`somatlas relocate`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somatlas.cli import options, terminal
from somatlas.cli.options import Format, text_option
from somatlas.cli.repeat import spell_command
from somatlas.cli.results import Results, Writer
from somatlas.errors import InputError

if TYPE_CHECKING:
    from somatlas.methods.buddy.relocate.estimator import Relocation

_SHOWN_MOVES = 5
_MAX_SITES = "How many sites may move. [default: all, or none with --add or --close]"
_ONCE_OR_TWICE = "if their names do not say so. Give it twice for the sites and then the demand."


def relocate(
    context: typer.Context,
    sites: Annotated[Path, typer.Argument(metavar="SITES", help="A table of the sites, such as depots or towers.")],
    demand: Annotated[Path, typer.Argument(metavar="DEMAND", help="A table of the places that they serve.")],
    weight: Annotated[str | None, text_option("COL", "The column of DEMAND that says how much a row counts.")] = None,
    add: Annotated[int, typer.Option(min=0, metavar="N", help="How many sites to open.")] = 0,
    close: Annotated[int, typer.Option(min=0, metavar="N", help="How many sites to close.")] = 0,
    capacity: Annotated[
        str | None, text_option("COL", "The column of SITES that says how much each can serve.")
    ] = None,
    new_capacity: Annotated[float | None, text_option("N", "That of an added site. [default: the median]")] = None,
    candidates: Annotated[Path | None, text_option("FILE", "A table of the only places where a site may go.")] = None,
    travel_times: Annotated[
        Path | None, text_option("FILE", "A matrix of times from the demand to the sites and candidates.")
    ] = None,
    max_move: Annotated[float | None, text_option("KM", "How far a site may move; for x and y, in their unit.")] = None,
    max_sites: Annotated[int | None, typer.Option(min=0, metavar="N", help=_MAX_SITES)] = None,
    fixed: Annotated[str | None, text_option("COL", "The column of SITES that says yes for those that stay.")] = None,
    label: Annotated[str | None, text_option("COL", "The column that names the sites, if not 'name'.")] = None,
    ignore: Annotated[list[str] | None, text_option("A,B", "Keep these columns out of the page.")] = None,
    latlon: Annotated[list[str] | None, text_option("LAT,LON", f"The columns of degrees, {_ONCE_OR_TWICE}")] = None,
    xy: Annotated[list[str] | None, text_option("X,Y", f"The columns of flat coordinates, {_ONCE_OR_TWICE}")] = None,
    missing: options.Missing = None,
    no_polish: Annotated[bool, typer.Option("--no-polish", help="Make only the rule's own moves.")] = False,
    rule: Annotated[str, typer.Option(metavar="NAME", help="buddy, block or winner.")] = "buddy",
    buddies: Annotated[int, typer.Option(min=0, metavar="K", help="The neighbours that follow each site.")] = 1,
    out: Annotated[Path | None, options.out_option("plan", "SITES")] = None,
    file_format: options.TableFormat = Format.csv,
    force: options.Force = False,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    sheet: Annotated[
        list[str] | None,
        options.for_reading("NAME", "A workbook's sheet, or one for each table: sites, demand, candidates, times."),
    ] = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    skip_rows: options.SkipRows = None,
    decimal: options.Decimal = None,
) -> None:
    """Move, add or close sites to serve the demand, and rank the changes by their gain.

    Both tables need latitude and longitude, or x and y. Writes plan.html, sites.csv, moves.csv, demand.csv,
    model.somatlas; with capacities, flows.csv; for latitude and longitude, sites.geojson and moves.geojson.
    """
    results = Results(context, [sites], [demand, candidates, travel_times], optional=[] if capacity else ["flows"])
    for backend in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):  # POT would take seconds to import any that is installed
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{backend}", "1")

    from somatlas.io.read import read_table

    by_role = {"sites": sites, "demand": demand, "candidates": candidates, "travel_times": travel_times}
    paths = {role: path for role, path in by_role.items() if path is not None}
    tables = {
        role: read_table(path, **options.collect_read_options(context) | {"sheet": name})
        for (role, path), name in zip(paths.items(), _pair_sheets(sheet or [], *paths.values()), strict=True)
    }

    from somatlas import Relocation
    from somatlas.methods.buddy.relocate import geojson

    plan = Relocation(
        weight,
        max_move=max_move,
        max_sites=max_sites,
        add=add,
        close=close,
        capacity=capacity,
        new_capacity=new_capacity,
        fixed=fixed,
        label=label,
        ignore=ignore or None,
        missing=missing or None,
        latlon=latlon,
        xy=xy,
        polish=not no_polish,
        rule=rule,
        n_buddies=buddies,
        decimal=decimal,
        n_threads=threads,
        random_state=seed,
    ).fit(**tables)
    plan.notes_ = [*map(terminal.spell, plan.notes_)]  # for the page
    others: dict[str, Writer] = {
        f"{layer}.geojson": partial(Path.write_bytes, data=geojson.dumps(plan.to_geojson(layer)))
        for layer in ("sites", "moves")
        if plan.summary_["unit"] == "km"
    }
    results.write(
        plan,
        plan._page(f"A plan for {results.title}", spell_command(context)),
        others,
        sites=results.table(plan.sites_, tables["sites"].typed),
        demand=results.table(plan.demand_, tables["demand"].typed),
    )
    terminal.note(*plan.notes_)
    results.report(plan, partial(_format_results, plan), plan._describe_page())


def _pair_sheets(names: list[str], *paths: Path) -> list[str | None]:
    """A sheet for each table. One name is for those that are workbooks, or for all if none seems to be."""
    if len(names) > len(paths):
        raise InputError("--sheet can be given once, or once for each table, starting with the sites and the demand.")
    if len(names) > 1:
        return [*names, *[None] * (len(paths) - len(names))]
    books = [bool(re.search(r"(?i)\.(xls.?|ods)(\.gz)?$", path.name)) for path in paths]
    return [names[0] if names and (book or not any(books)) else None for book in books]


def _format_results(plan: "Relocation") -> list[str]:
    from somatlas.methods.buddy.relocate import wording

    summary, spherical = plan.summary_, plan.summary_["unit"] == "km"
    lines = [wording.format_headline(summary), "", *terminal.align_table(wording.format_comparison(summary))]
    if plan.moves_.is_empty():
        return lines
    rows = [["The plan, by gain", "Moved", "Gain", f"Mean {summary['measure']}", "Unserved"]]
    lacks_service = summary["before"]["unserved"] or summary["after"]["unserved"]
    for move in plan.moves_.head(_SHOWN_MOVES).iter_rows(named=True):
        name = (move.get("site") or f"Site {move['som_unit']}")[:30]
        place = plan.places_[move["som_unit"]]
        goal = f"at {place[0]:.6g}, {place[1]:.6g}"
        if move.get("near"):
            goal = f"{'at' if plan._get_result().inputs.names_candidates else 'near'} {move['near'][:30]}"
        change = {
            "move": f"{name}, to {goal.removeprefix('at ')}",
            "open": f"Open {name} {goal}",
            "close": f"Close {name}",
        }
        moved = wording.format_distance(move["moved"], spherical) if move["action"] == "move" else ""
        figures = (wording.format_service(move[key], summary) for key in ("gain", "mean_distance"))
        unserved = wording.format_amount(move["unserved"]) if lacks_service else ""
        rows.append([f"{move['rank']}. {change[move['action']]}", moved, *figures, unserved])
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines += ["", *terminal.align_table([*map(list, zip(*filled, strict=True))])]
    if summary["after"]["sites_moved"] > 1:
        lines.append(
            "To move fewer sites, pass --max-sites. Its plan is often better than the first moves of this one."
        )
    return lines
