"""A page in headless Chromium. A test module takes it with `pytest_plugins = ["browser"]`."""

import shutil
import subprocess
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
# The browser itself asks nothing of the network, and no name that a page gives is looked up.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@dataclass
class Seen:
    """What a page has done so far."""

    errors: list[str] = field(default_factory=list)  # in the console, and uncaught exceptions
    dialogs: list[str] = field(default_factory=list)  # their messages
    requests: list[str] = field(default_factory=list)  # their URLs, the page's own included


@pytest.fixture(scope="module")
def chromium():
    """Playwright's event loop holds the thread, so it ends with the module."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    # Ubuntu's package is a script that only asks for a snap.
    if not program or subprocess.run([program, "--version"], capture_output=True, check=False).returncode:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, headless=True, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A Playwright page in a fresh profile, with a `Seen` as `page.seen`."""
    context = chromium.new_context(viewport={"width": 1280, "height": 800}, locale="en-GB")
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    seen = page.seen = Seen()

    def on_console(message):
        if message.type == "error":
            seen.errors.append(message.text)

    def on_dialog(dialog):
        seen.dialogs.append(dialog.message)
        dialog.dismiss()

    page.on("console", on_console)
    page.on("pageerror", lambda error: seen.errors.append(str(error)))
    page.on("dialog", on_dialog)
    context.on("request", lambda request: seen.requests.append(request.url))
    yield page
    context.close()
