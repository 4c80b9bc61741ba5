import csv
import io
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import call, pick

MARCH = ["--start", "2026-03-01", "--end", "2026-04-01"]


@pytest.fixture
def used(books):
    books.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "team": "research"}])
    books.send(
        call(
            "a",
            account_id="ana",
            project='a "shop", too',
            provider_code="openai",
            output_tokens=100,
        ),
        call("b", "2026-03-20T10:00:00Z", subscription=True, output_tokens=7),
        call("c", model="", billable_amount="2"),
    )


def test_rows_have_their_team_and_project_as_tags(used, cli):
    rows = list(csv.DictReader(io.StringIO(cli("export", "focus", *MARCH).out)))

    assert [pick(row, "ChargePeriodStart BilledCost ListCost") for row in rows] == [
        ("2026-03-01T00:00:00Z", "2.000000", "2.000000"),
        ("2026-03-01T00:00:00Z", "0.001000", "0.001000"),
        ("2026-03-20T00:00:00Z", "0.000000", "0.000070"),
    ]
    assert json.loads(rows[1]["Tags"]) == {"team": "research", "project": 'a "shop", too'}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("engine", ["sqlite"])
def test_the_finops_foundations_validator_passes_it(used, cli, tmp_path, ending):
    if not (validator := os.environ.get("FOCUS_VALIDATOR")):
        pytest.skip("FOCUS_VALIDATOR does not name the program focus-validator")
    cli("export", "focus", *MARCH, "-o", file := tmp_path / f"focus.{ending}")
    # It finds its own data only from the folder that it is installed in.
    (folder,) = Path(validator).parents[1].glob("lib/*/site-packages")

    arguments = ["--data-file", file, "--validate-version", "1.2", "--block-download"]
    ran = subprocess.run(
        [validator, *arguments], cwd=folder, capture_output=True, text=True, check=True
    )

    # An invoice's id must be null or else not null. The validator lists the half that does not
    # apply as a failure, for any file, and passes the rule that joins the two.
    assert re.findall(r"(\S+): FAIL", ran.stdout) == ["InvoiceId-C-005-C"]
    assert "InvoiceId-C-003-C: PASS" in ran.stdout
