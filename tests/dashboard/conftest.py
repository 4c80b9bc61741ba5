import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.team import fill
from tests.support.browser import find_chromium
from tests.support.harness import SERVICE_TOKEN
from tests.support.processes import wait_out_the_turn

expect.set_options(timeout=30_000)


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium())


@pytest.fixture
def server(serve):
    server = serve()
    wait_out_the_turn(of_seconds=86_400)  # so that its calls are all today's
    fill(server, time.time_ns() // 1_000_000)
    return server


@pytest.fixture
def visit(browser):
    """Opens a page, signed in unless `token` is None. Any error in it fails the test."""
    problems = []
    with ExitStack() as stack:

        def open_page(server, path="", token=SERVICE_TOKEN, refusals=(), **options):
            def note(message):
                is_expected = any(f"status of {status}" in message.text for status in refusals)
                if message.type in ("error", "warning") and not is_expected:
                    problems.append(f"{message.text}: {message.location['url']}")

            def note_outside(request):
                if not request.url.removeprefix("blob:").startswith(server.url):
                    problems.append(request.url)

            options = {"locale": "en-US", "reduced_motion": "reduce"} | options
            context = stack.enter_context(browser.new_context(base_url=server.url, **options))
            if token:
                headers = {"X-Meterbook-Page": "1"}
                assert context.request.post(
                    "/ui/session", data={"token": token}, headers=headers
                ).ok
            page = context.new_page()
            page.on("console", note)
            page.on("request", note_outside)
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
            page.goto(path or "/")
            return page

        yield open_page
    assert problems == []
