"""A pytest plugin: the fixture `browser` opens pages in the `chromium` on PATH, through Playwright.

`python -m tests.support.browser PAGE.html` saves PAGE.laptop.png and PAGE.phone.png beside a page, to look at.
"""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

WIDTHS = {"laptop": 1280, "phone": 360}

# Text that would run, load or format something if a page took it for markup or for a template
MARKUP = "<script>document.title='ran'</script><img src=x><marquee>\"'&amp;{{ 7 * 7 }}"

_OVERFLOWING = """() => [...document.querySelectorAll("body *")]
    .filter(each => !each.parentElement.closest(".scroll"))
    .filter(each => {
        const box = each.getBoundingClientRect();
        return box.left < -0.5 || box.right > document.documentElement.clientWidth + 0.5;
    })
    .map(each => each.outerHTML.slice(0, 200))"""


class Browser:
    """Opens pages, and notes their errors. A request for anything but a page's own host is noted too, and not sent."""

    def __init__(self, chromium):
        self._chromium = chromium
        self.problems = []

    def open(self, address, width="laptop"):
        """Returns Playwright's page. `address` is a file's Path, or a URL."""
        url = address.resolve().as_uri() if isinstance(address, Path) else address
        host = urlsplit(url).netloc

        def route(each):
            if each.request.url == url or (host and urlsplit(each.request.url).netloc == host):
                each.continue_()
            else:
                self.problems.append(f"It asked for {each.request.url}")
                each.abort()

        def note(message):
            if message.type == "error":  # such as whatever the content policy refused
                self.problems.append(message.text)

        page = self._chromium.new_page(viewport={"width": WIDTHS[width], "height": 800})
        page.route("**/*", route)
        page.on("console", note)
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.goto(url)
        return page

    def check(self, address):
        """Asserts what holds for every page, at both widths. Returns it at a phone's."""
        page = self.open(address)
        assert overflowing(page) == []
        page.set_viewport_size({"width": WIDTHS["phone"], "height": 800})
        assert page.locator("script, img, marquee, [style]").count() == 0
        assert page.locator("svg[role=img]:not([aria-label])").count() == 0
        assert self.problems == []
        return page


def overflowing(page):
    """The elements that reach past a laptop's or a phone's screen."""
    size, found = page.viewport_size, []
    for width in WIDTHS.values():
        page.set_viewport_size({"width": width, "height": 800})
        found += page.evaluate(_OVERFLOWING)
        assert found or page.evaluate("document.documentElement.scrollWidth") <= width
    page.set_viewport_size(size)
    return found


def scrolling_tables(page):
    """The text of each table that has to be scrolled sideways."""
    return page.locator(".scroll").evaluate_all(
        "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText)"
    )


@contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@pytest.fixture(scope="module")  # not the session's, as no other test can run an event loop while Playwright's runs
def _chromium():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with launched() as chromium:
        yield chromium


@pytest.fixture
def browser(_chromium):
    """A test that uses it should be marked `long`."""
    yield Browser(_chromium)
    for context in _chromium.contexts:
        context.close()


if __name__ == "__main__":
    with launched() as chromium:
        for path in map(Path, sys.argv[1:]):
            for name in WIDTHS:
                Browser(chromium).open(path, name).screenshot(path=path.with_suffix(f".{name}.png"), full_page=True)
