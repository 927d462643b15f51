from contextlib import ExitStack

import pytest

from tests.server.serving import serving


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), open_videos=100) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    from tests.server.browser import CHROMIUM, chromium

    if not CHROMIUM:
        pytest.skip("needs chromium on PATH, or GIS_CHROMIUM")
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_person(browser):
    """Gives a page in a browser profile of its own. An error in its scripts fails the test."""
    from tests.server.browser import LAPTOP

    errors = []
    with ExitStack() as contexts:

        def new_person(**options):
            page = contexts.enter_context(browser.new_context(viewport=LAPTOP, **options)).new_page()
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
            return page

        yield new_person
    assert not errors


@pytest.fixture
def page(new_person):
    return new_person()
