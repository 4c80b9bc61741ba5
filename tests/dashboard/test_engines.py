"""The other tests here run on SQLite. This one reads the main pages from the other engines."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.team import SPEND, amounts, card, go

BO, ANA = 3_000_000, 1_500_012
# A page, a part of it, and every amount there.
FIGURES = [
    ("overview", ".stat.lead", [SPEND]),
    ("explore?by=team", "tbody", [BO, ANA]),
    ("explore?by=tag.customer", "tbody", [BO + 12, 1_500_000]),
    ("explore?tab=rankings", "tbody", [BO, ANA]),
    ("live", ".stat.lead", [SPEND]),
    ("requests?order=amount", "tbody", [BO, 1_500_000, 12]),
    ("sessions", "tbody", [1_500_000]),
    ("budgets", "tbody", [SPEND, 9_000_000, 9_000_000 - SPEND]),
    ("ledger", "tbody", [10_000_000 - ANA, -BO]),
]


@pytest.mark.parametrize("engine", ["postgresql", "clickhouse"])
def test_the_main_pages_show_the_same_figures(engine, server, visit, request):
    server.put("/v1/budgets/all", period="total", action="alert", limit_micros=9_000_000)
    page = visit(server)

    for path, part, expected in FIGURES:
        go(page, path)
        assert amounts(page.locator(part)) == expected, path
    go(page, "performance")
    expect(page.locator(".stats")).to_contain_text(re.compile("100%5 of 5.*1 of 6"))
    go(page, "quality")
    expect(card(page, "Unpriced models").locator("tbody")).to_contain_text("in-house1")
    # By booking time, since the calls' own minutes can lie in two months.
    month = server.entries()[-1]["booked_at"][:7]
    go(page, f"ledger?tab=statement&basis=booked&balances=hidden&month={month}")
    assert amounts(page.locator("tbody")) == [1_500_000, BO, 4_500_000]

    if engine == "clickhouse":
        asked = request.getfixturevalue("clickhouse").statements
        assert any("tag" in each and each.startswith("SELECT") for each in asked)
