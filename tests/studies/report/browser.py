"""Headless Chromium, and the dashboard's server, for tests."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.commands import build_argv
from tests.waiting import find_free_port, is_listening, wait_until

DESKTOP_WIDTH = 1280
PHONE_WIDTH = 390
CHROMIUM_ARGUMENTS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def find_program(*names):
    """Return the path of the first program on PATH, or skip the test."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


@contextmanager
def launch_chromium():
    executable_path = find_program("chromium", "chromium-browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_ARGUMENTS)


@contextmanager
def open_page(browser, width):
    """Yield a page, and then assert that it raised no script error."""
    with browser.new_context(viewport={"width": width, "height": 900}) as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
        assert not errors


def get_page_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


@contextmanager
def run_dashboard(output_directory):
    """Run `millitune dashboard` on a free loopback port, and yield its URL."""
    port = find_free_port()
    argv = [*build_argv(f"millitune dashboard --port {port} --out"), output_directory]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, f"the dashboard exited with status {process.returncode}"
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
