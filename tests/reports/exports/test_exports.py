import csv
import io
import json
from decimal import Decimal

import duckdb
import pytest

from meterbook.reports.exports import sheets
from meterbook.reports.exports.formats import Sheet, write_file
from tests.support.harness import call, pick

MARCH = {"start": "2026-03-01", "end": "2026-04-01"}
FORMULA = '=HYPERLINK("http://x";"é,\n")'


@pytest.fixture
def history(books, monkeypatch):
    monkeypatch.setattr(sheets, "PAGE_SIZE_MAX", 2)
    books.send(
        call("a", request_id="r", status="error", output_tokens=1, credential_id="first"),
        call("b", request_id="r", output_tokens=2, project=FORMULA, account_id=""),
        *(
            call(name, project=name, output_tokens=4, account_id="ana")
            for name in ("+1", " @x", "-2")
        ),
    )
    books.entry("r", "refund", 5, event_id="a")


def rows_of(content, format_, folder):
    if format_ == "csv":
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    if format_ == "jsonl":
        return [json.loads(line) for line in content.splitlines()]
    (folder / "got.parquet").write_bytes(content)
    with duckdb.connect() as connection:
        found = connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM '{folder}/got.parquet'")
        names = [column[0] for column in found.description]
        return [dict(zip(names, row, strict=True)) for row in found.fetchall()]


@pytest.mark.parametrize("format_", ["csv", "jsonl", "parquet"])
def test_every_export_adds_up_to_the_overview(books, history, format_, tmp_path):
    exports = {
        "requests": ({}, "amount", 4),
        "executions": ({}, "amount", 5),
        "ledger": ({"basis": "occurred"}, "spend_delta", 6),
        "breakdown": ({"by": "account,project"}, "amount", 5),
    }

    for what, (params, money, count) in exports.items():
        path, params = f"/v1/exports/{what}", MARCH | params | {"format": format_}
        rows = rows_of(books.request("GET", path, **params).content, format_, tmp_path)
        assert (len(rows), sum(int(row[f"{money}_micros"]) for row in rows)) == (count, 145)
        assert sum(Decimal(row[money]) for row in rows) == Decimal("0.000145")
        nothing = books.request("GET", path, **params, model="absent")
        assert (nothing.status_code, rows_of(nothing.content, format_, tmp_path)) == (200, [])


def test_text_cannot_run_in_a_spreadsheet_and_numbers_stay_numbers(books, history, tmp_path):
    def rows(what, format_="csv", **params):
        response = books.request("GET", f"/v1/exports/{what}", format=format_, **params)
        return rows_of(response.content, format_, tmp_path)

    assert {row["project"] for row in rows("requests", **MARCH)} == {
        f"'{FORMULA}",
        "'+1",
        "' @x",
        "'-2",
    }
    assert FORMULA in {row["project"] for row in rows("requests", "jsonl", **MARCH)}
    assert pick(rows("ledger")[0], "spend_delta_micros spend_delta") == ("-5", "-0.000005")
    assert [row["event_id"] for row in rows("executions", **MARCH, upstream="first")] == ["a"]


def test_no_cell_is_a_formula_where_a_spreadsheet_splits_on_semicolons():
    sheet = Sheet({"n": int, "project": str}, [(-1, 'x;=1+1;y;" @z\n+w')])

    written = b"".join(write_file("t", sheet, "csv").chunks).decode("utf-8-sig")

    assert written == 'n,project\r\n-1,"x;\'=1+1;y;\'"" @z\n\'+w"\r\n'


def test_over_http_a_year_at_most_and_by_command_any_range(books, history, cli, tmp_path):
    year = {"start": "2026-01-01", "end": "2027-01-02"}
    assert books.request("GET", "/v1/exports/requests", **year).status_code == 200
    assert books.refusal("GET", "/v1/exports/requests", **year | {"start": "2025-12-31"})[0] == 400
    assert books.refusal("GET", "/v1/exports/breakdown")[0] == 400

    assert cli("export", "executions", "--start", "2000-01-01", "-o", "all.parquet").code == 0

    assert len(rows_of((tmp_path / "all.parquet").read_bytes(), "parquet", tmp_path)) == 5
    assert cli("export", "breakdown", "--by", "team", "--start", "2026-01-01").out.count("\n") == 2


def test_an_export_writes_through_a_link_and_refuses_a_misleading_name(books, cli, tmp_path):
    (tmp_path / "latest").symlink_to("real")

    assert cli("export", "ledger", "-o", "latest").code == 0

    assert (tmp_path / "real").read_text("utf-8-sig").startswith("booked_at,occurred_at,")
    assert [cli("export", "ledger", "-o", name).err for name in ("a.xlsx", "no/a.csv", "data")] == [
        "error: --output: end it in .csv or .jsonl or .parquet, or give --format\n",
        "error: --output: there is no folder no\n",
        "error: data: Is a directory\n",
    ]
