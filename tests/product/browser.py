import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def opened(path):
    """Yield the page in Chromium. It must ask for no other file, and raise no dialog or error."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("there is no chromium on PATH: `make browser` installs it")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, events = browser.new_page(viewport={"width": 1280, "height": 900}), []
        for event in ("request", "dialog", "pageerror", "console"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(path.absolute().as_uri())
        yield page
        assert events == [page.url]
        browser.close()


def rows_under(page, title):
    rows = page.locator(f"xpath=//h2[starts-with(., '{title}')][1]/following::table[1]//tr")
    return [row.locator("th, td").all_text_contents() for row in rows.all()]
