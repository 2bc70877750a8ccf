"""Fixtures that open pages in a browser.

SOMATLAS_BROWSERS names the browsers, out of ``chromium,firefox,webkit``. The default is Chromium, if installed.
"""

import base64
import gzip
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

ASKED_FOR = os.environ.get("SOMATLAS_BROWSERS", "")
PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
AXE = Path(__file__).parents[1] / "node_modules" / "axe-core" / "axe.min.js"
AUDIT = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`))"""


def lack(reason):
    """Skip the test, unless the browsers were asked for."""
    (pytest.fail if ASKED_FOR else pytest.skip)(reason)


@pytest.fixture(scope="module", params=[name for name in PROGRAMS if name in (ASKED_FOR or "chromium")])
def browser(request, tmp_path_factory):
    """Playwright holds an event loop while it runs, which other modules' tests need for themselves."""
    api = pytest.importorskip("playwright.sync_api", reason="install Playwright to drive the page")
    program = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None) or lack(f"needs {request.param}")
    downloads = tmp_path_factory.mktemp("downloads")
    no_panel = {"browser.download.alwaysOpenPanel": False, "browser.download.panel.shown": True}  # it takes the keys
    own = {
        "chromium": {"args": ["--disable-gpu", "--disable-quic"]},
        "firefox": {"channel": "moz-firefox", "firefox_user_prefs": no_panel},
    }
    with api.sync_playwright() as playwright:
        kind = getattr(playwright, request.param)
        with kind.launch(executable_path=program, downloads_path=downloads, **own[request.param]) as launched:
            launched.downloads = downloads
            yield launched


@pytest.fixture
def chromium_only(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium lets Playwright emulate phones and dark screens, and see files load")


@pytest.fixture(scope="module")
def webkit():
    """A Selenium driver of WebKitGTK, which has Safari's engine. It needs a screen, so it gets a virtual one."""
    if "webkit" not in ASKED_FOR:
        pytest.skip("add webkit to SOMATLAS_BROWSERS to run this test")
    from selenium import webdriver

    program = shutil.which("WebKitWebDriver") or lack("needs WebKitWebDriver and Xvfb")
    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x1200x24"], stdout=subprocess.PIPE
    ) as screen:
        try:
            environment = os.environ | {"DISPLAY": f":{int(screen.stdout.readline())}"}
            with webdriver.WebKitGTK(service=webdriver.WebKitGTKService(program, env=environment)) as driver:
                driver.set_window_size(1300, 1100)
                driver.implicitly_wait(20)
                driver.set_script_timeout(60)
                yield driver
        finally:
            screen.terminate()


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page, or its text. The test fails if it logs, throws, opens a dialog or asks for a foreign file."""
    contexts, faults = [], []

    def open_page(document, ready=True, may_lack_files=False, **options):
        if isinstance(path := document, str):
            path = tmp_path / f"page-{len(contexts)}.html"
            path.write_text(document, encoding="utf-8")
        own = path.as_uri(), path.with_name(f"{path.stem}-texts").as_uri(), "blob:"
        contexts.append(browser.new_context(**{"viewport": {"width": 1300, "height": 1100}} | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: may_lack_files or faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(path.as_uri())
        if ready:
            page.wait_for_selector("body[aria-busy=false] :is(#map .tag, #tree svg)")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def save(browser, tmp_path_factory):
    """Click a button in a page or in its `frame`, and return the path of the file that it downloads."""

    def click(page, selector, frame=None):
        button = (frame or page).locator(selector).first
        if browser.browser_type.name == "chromium":
            with page.expect_download() as download:
                button.click()
            return download.value.path()
        button.click()  # Playwright drops Firefox's report of a download that a script starts
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            time.sleep(0.05)
            files = list(browser.downloads.iterdir())
            if len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size:
                return files[0].rename(tmp_path_factory.mktemp("saved") / files[0].name)
        pytest.fail(f"{selector} downloaded nothing")

    return click


@pytest.fixture
def audit(chromium_only):
    """Return what axe-core finds serious in a page as it stands: by day on a desk, and by night on a phone."""
    if not AXE.is_file():
        lack("run `npm ci` to check accessibility")

    def check(page):
        page.evaluate(AXE.read_text(encoding="utf-8"))
        faults = []
        for scheme, width in (("dark", 390), ("light", 1300)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 1100})
            faults += [f"{scheme}: {fault}" for fault in page.evaluate(AUDIT)]
            if page.evaluate("document.documentElement.scrollWidth") > width:
                faults.append(f"the page is wider than {width} pixels")
        return faults

    return check


@pytest.fixture(scope="session")
def unpack():
    """Return all that a page's packed data holds, with arrays as lists."""

    def read(document):
        block = gzip.decompress(base64.b64decode(re.search(r'id="data">(.*?)<', document)[1]))
        start = 4 + int.from_bytes(block[:4], "little")

        def array(entry):
            if "$" not in entry:
                return entry
            content = block[start + entry["at"] :][: entry["bytes"]]
            return json.loads(content) if entry["$"] == "text" else np.frombuffer(content, entry["$"].lower()).tolist()

        return json.loads(block[4:start], object_hook=array)

    return read
