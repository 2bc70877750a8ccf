"""Fixtures that open pages in a browser."""

import base64
import gzip
import json
import re
import shutil

import numpy as np
import pytest


@pytest.fixture(scope="module")
def browser():
    """Playwright holds an event loop while it runs, which other modules' tests need for themselves."""
    api = pytest.importorskip("playwright.sync_api", reason="install Playwright to drive the page")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("put Chromium on PATH to drive the page")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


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
        page.set_default_timeout(20_000)
        page.on("console", lambda message: may_lack_files or faults.append(message.text))
        page.on("pageerror", faults.append)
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


@pytest.fixture(scope="session")
def save():
    """Click a button, and return the path of the file that it downloads."""

    def click(page, selector):
        with page.expect_download() as download:
            page.click(selector)
        return download.value.path()

    return click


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
