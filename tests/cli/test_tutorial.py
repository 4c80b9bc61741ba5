import re
import shlex
from pathlib import Path

import pytest

from tests.support.manual import ROOT

# An import's id, and today's date. The tutorial's own dates are all in March 2026.
VARYING = re.compile(r"imp-[0-9a-f]{12}|(?!2026-03)\d{4}-\d\d-\d\d")


@pytest.mark.parametrize("engine", ["sqlite"])
def test_the_tutorials_commands_print_what_it_shows(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    steps = re.findall(r"(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", page, re.S | re.M)
    printed, compared = "", 0

    for file_name, language, block in steps:
        if file_name:
            Path(file_name).write_text(block, encoding="utf-8")
        elif language == "sh":
            commands = re.findall(r"^meterbook (.*)", block, re.M)
            ran = [cli(*shlex.split(command)) for command in commands]
            assert [each for each in ran if each.code] == []
            printed = "".join(each.out for each in ran)
        else:
            assert VARYING.sub("*", printed) == VARYING.sub("*", block)
            compared += 1

    assert (compared, printed.startswith("The books add up")) == (7, True)
