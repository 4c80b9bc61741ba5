import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.books.access.test_hidden import in_team
from tests.support.harness import call, pick
from tests.support.manual import blocks
from tests.support.processes import environment
from tests.support.services import AWS
from tests.support.upstream import Reply, Upstream


def test_each_entry_comes_once_and_a_correction_is_a_new_row(books, cli):
    def follow(after):
        ran = cli("export", "ledger", "--after", after, "-o", "feed.jsonl")
        rows = map(json.loads, Path("feed.jsonl").read_text().splitlines())
        names = "kind account team model spend_delta_micros cost_micros"
        return ran.out.strip(), [pick(row, names) for row in rows]

    in_team(books, "ana", "red", "2026-01-01")
    in_team(books, "ana", "blue", "2026-04-01")
    books.put("/v1/markups/all", multiplier="2", effective_from="2026-01-01")
    books.send(
        call("a", account_id="ana", output_tokens=10), call("b", org_id="other", output_tokens=1)
    )
    first, rows = follow(0)
    assert rows == [("charge", "ana", "red", "m", 200, 100)]

    books.archive("2026-04-01")
    books.send(call("a", revision=1, output_tokens=8))
    books.entry("r", "refund", 5, event_id="a")
    books.entry("t", "topup", 9, account_id="ana")
    second, rows = follow(first)

    assert rows == [
        ("correction", "ana", "red", "m", -40, -20),
        ("refund", "ana", "red", "m", -5, 0),
        ("topup", "ana", "blue", "", 0, 0),
    ]
    assert follow(second) == (second, [])
    answer = books.as_("viewer").request("GET", "/v1/exports/ledger", after=first)
    assert (answer.headers["Meterbook-Next-Seq"], len(answer.text.splitlines())) == (second, 4)
    assert books.as_("viewer", team="red").refusal("GET", "/v1/exports/ledger", after=0)[0] == 403
    assert "restored" in cli("export", "ledger", "--after", 99).err
    assert "no range" in cli("export", "ledger", "--after", 0, "--start", "today").err


@pytest.mark.parametrize("engine", ["sqlite"])
def test_the_manuals_job_moves_on_only_after_an_upload(books, settings, tmp_path):
    books.send(call("a", output_tokens=10))
    (job,) = blocks("statements.md", "Exports", "sh")[-1:]
    with closing(Upstream()) as s3:
        env = environment(settings, **AWS, AWS_ENDPOINT_URL=s3.url)
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        for status in (403, 200):
            assert not (tmp_path / "seq.txt").exists()
            s3.replies.append(Reply([b""], status, "text/xml", {"ETag": "1"}))
            subprocess.run(["sh", "-c", job], cwd=tmp_path, env=env, check=False)

    assert (tmp_path / "seq.txt").read_text() == "1\n"
    assert (s3.seen[1].path, s3.seen[1].body[:4]) == (
        "/warehouse/meterbook/after-0.parquet",
        b"PAR1",
    )
