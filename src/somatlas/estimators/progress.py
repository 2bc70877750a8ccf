"""A progress bar that appears only when the work turns out to be long."""

import sys
import time
from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_PATIENCE = 1.0  # seconds


def track_progress(items: Iterable[_Item], sizes: Sequence[float], verbose: bool | str) -> Generator[_Item, None, None]:
    """Yield `items` of work, whose shares are `sizes`, with a bar on stderr.

    With ``verbose="auto"`` the bar waits a second, and shows only in a terminal or a notebook.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not verbose or (verbose == "auto" and not watched):
        yield from items
        return
    due, done = time.monotonic() + (_PATIENCE if verbose == "auto" else 0), 0.0
    bar = None
    try:
        for item, size in zip(items, sizes, strict=True):
            if bar is None and time.monotonic() >= due:
                from rich.console import Console
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=verbose == "auto", redirect_stdout=False)
                bar.update(bar.add_task("Training", total=sum(sizes)), completed=done)
                bar.start()
            yield item
            done += size
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)
    finally:
        if bar is not None:
            bar.stop()
