"""Time `somatlas map` on the flights table, and the page in a browser.

    python benchmarks/page.py [command] [scale] [stream] [browser] [search]

It needs SOMATLAS_DATA, and for the browser Playwright and Chromium on PATH. Run nothing else on the machine meanwhile.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import FILES
from measure import report

# The rows are read in processes of their own, since a child's peak memory starts from that of its parent.
WRITE = """
import sys, polars as pl
rows = pl.read_parquet(sys.argv[1])
pl.concat([rows] * int(sys.argv[3])).write_csv(sys.argv[2])
"""
BLOBS = """
import sys, numpy as np, polars as pl
rng, n_rows = np.random.default_rng(0), int(sys.argv[2])
centres = 3 * rng.normal(size=(20, 12))
rows = pl.DataFrame((centres[rng.integers(20, size=n_rows)] + rng.normal(size=(n_rows, 12))).round(4))
rows = rows.with_columns(kind=pl.Series(list("abcde")).gather(rng.integers(5, size=n_rows)))
(rows.write_csv if sys.argv[1].endswith(".csv") else rows.write_parquet)(sys.argv[1])
"""
# From the change of the menu until the browser has drawn the next frame.
RECOLOUR = """async (index) => {
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const [menu, start] = [document.getElementById("colour"), performance.now()];
    menu.selectedIndex = index;
    menu.dispatchEvent(new Event("change"));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
SEARCH = """async (query) => {
    const [box, start] = [document.getElementById("search"), performance.now()];
    box.value = query;
    box.dispatchEvent(new Event("input"));
    do await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    while (document.getElementById("workspace").ariaBusy === "true");
    return (performance.now() - start) / 1000;
}"""
QUERIES = ("dep_delay > 120", "carrier = UA AND (dest = SFO OR dest = LAX)", "month <= 3 AND NOT origin = JFK", "sfo")


def python(*arguments):
    """Run Python, and return the seconds and the peak megabytes of that process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def flights(folder, times=1):
    path = folder / f"flights-{times}.csv"
    if not path.exists():
        python("-c", WRITE, Path(os.environ.get("SOMATLAS_DATA", "."), "tables", FILES["flights"]), path, times)
    return path


def make_map(table, *options):
    """Return the seconds, the peak megabytes and the page."""
    out = table.with_suffix("")
    return *python("-m", "somatlas", "map", table, "--out", out, *options), out / "atlas.html"


def command(folder):
    """Flights as CSV. The suite `startup` of run.py has its time."""
    _, megabytes, page = make_map(flights(folder))
    report("peak memory, GB", megabytes / 1000, 1, at_most=True)
    report("page, MB", page.stat().st_size / 1e6, 10, at_most=True)


def scale(folder):
    """Flights ten times over, against once."""
    once, (seconds, megabytes, page) = min(make_map(flights(folder)) for _ in range(2)), make_map(flights(folder, 10))
    report("time, in times that of once", seconds / once[0], 10, at_most=True, note=f"{seconds:.1f} s")
    report("peak memory, in times that of once", megabytes / once[1], 10, at_most=True, note=f"{megabytes:,.0f} MB")
    report("page, MB", page.stat().st_size / 1e6, 10, at_most=True)


def stream(folder):
    """Four million rows of 12 numbers and a category, streamed against read whole."""
    for kind in ("csv", "parquet"):
        python("-c", BLOBS, table := folder / f"blobs.{kind}", 4_000_000)
        (seconds, megabytes, _), whole = (make_map(table, "--format", kind, way) for way in ("--stream", "--no-stream"))
        report(f"{kind}: time, in that of --no-stream", seconds / whole[0], note=f"{seconds:.1f} s, {whole[0]:.1f} s")
        report(f"{kind}: peak memory, GB", megabytes / 1000, 1, at_most=True, note=f"against {whole[1] / 1000:.1f}")


def browser(folder):
    """Flights on a 100x100 map, in headless Chromium without a GPU, in a window of 1440x900."""
    from playwright.sync_api import sync_playwright

    path = make_map(flights(folder), "--shape", "100x100")[2]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for density in (1, 2):
            page = chromium.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=density)
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("#map .tag")
            report(f"opening at {density}x pixel density, s", time.perf_counter() - start)
            page.wait_for_timeout(1000)
            count = page.locator("#colour option").count()
            times = [page.evaluate(RECOLOUR, i % count) for i in range(1, 3 * count + 1)]
            note = f"the median of {len(times)}; the slowest took {max(times):.0f}"
            report(
                f"recolouring at {density}x pixel density, ms", statistics.median(times), 50, at_most=True, note=note
            )
            page.close()


def search(folder):
    """All flights in headless Chromium, from typing to drawing. Each search is a page's first, and loads its files."""
    from playwright.sync_api import sync_playwright

    path = make_map(flights(folder))[2]
    report("page, MB", path.stat().st_size / 1e6, 2.9, at_most=True)
    report("files beside it, MB", sum(file.stat().st_size for file in path.parent.glob("atlas-texts/*.js")) / 1e6)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for query in QUERIES:
            page = chromium.new_page(viewport={"width": 1440, "height": 900})
            page.goto(path.as_uri())
            page.click("body[aria-busy=false] #search")
            page.wait_for_timeout(1000)  # the time that it takes to type
            first, again = (page.evaluate(SEARCH, query) for _ in range(2))
            note = f"{again:.2f} s the second time; {page.inner_text('#rows-count')}"
            report(f"{query}, s", first, 0.3, at_most=True, note=note)
            page.close()


def main():
    suites = {suite.__name__: suite for suite in (command, scale, stream, browser, search)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suites)}; by default all")
    names = parser.parse_args().suites or suites
    if unknown := set(names) - set(suites):
        parser.error(f"unknown: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            print(f"\n== {name}: {suites[name].__doc__}", flush=True)
            suites[name](Path(folder))


if __name__ == "__main__":
    main()
