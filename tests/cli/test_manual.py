"""The manual names every command and setting, and its links lead somewhere."""

import re

from typer.main import get_command

from meterbook.cli.main import app
from meterbook.core.system.settings import Settings
from meterbook.proxy.config import Config, Events, Key, Listen, Upstream
from tests.support.manual import ROOT

DOCS = ROOT / "docs"
FENCED = re.compile(r"^ *```.*?^ *```", re.S | re.M)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return FENCED.sub("", text_of(page))


def not_named(names, page):
    """Only code counts, since a name such as `port` is also a plain word."""
    code = "\n".join([*FENCED.findall(text_of(page)), *re.findall(r"`[^`]+`", prose_of(page))])
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", code)]


def names_under(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {each}" for each in names_under(command))
        else:
            yield name


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links_of(page):
    """The relative ones, each as the file that it leads to and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path if path else page).resolve(), anchor


def test_every_command_is_named():
    names = list(names_under(get_command(app)))

    assert {"up", "ledger set-back"} <= set(names)
    assert not_named(names, DOCS / "commands.md") == []


def test_every_setting_of_the_server_is_named():
    assert not_named(Settings.__struct_fields__, DOCS / "commands.md") == []


def test_every_setting_of_the_proxy_is_named():
    sections = (Config, Listen, Upstream, Key, Events)
    names = [name for section in sections for name in section.__struct_fields__]

    assert not_named(names, DOCS / "proxy.md") == []


def test_every_relative_link_leads_to_a_file_and_to_its_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in (*ROOT.glob("*.md"), *DOCS.rglob("*.md"))
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]

    assert broken == []


def test_the_contents_list_every_page():
    contents = DOCS / "README.md"
    listed = {target for target, _ in links_of(contents)}

    assert {page.resolve() for page in DOCS.rglob("*.md")} - listed == {contents.resolve()}
