"""The code blocks of the manual, for the tests that run them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, heading, language):
    """Those in one language under a second-level heading."""
    text = (ROOT / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def replaced(text, replacements):
    """In one pass, so that no replacement is replaced in turn."""
    return re.sub("|".join(map(re.escape, replacements)), lambda old: replacements[old[0]], text)
