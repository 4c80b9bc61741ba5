import re

import pytest


@pytest.fixture
def engine():
    return "sqlite"


def test_the_page_and_its_files_are_served_under_a_strict_policy(books):
    page = books.client.get("/")
    script = books.client.get(re.search(r'src="\.(/assets/[^"]+\.js)"', page.text)[1])

    policy = page.headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    assert (script.headers["content-encoding"], "Meterbook" in script.text) == ("gzip", True)
    for path in ("/assets/nothing.js", "/assets/..%2Findex.html", "/assets/*"):
        assert books.client.get(path).status_code == 404


def test_without_a_build_the_page_says_what_is_missing(books, monkeypatch, tmp_path):
    monkeypatch.setattr("meterbook.server.api.pages.FOLDER", tmp_path / "none")

    assert "install Node.js" in books.client.get("/").text
