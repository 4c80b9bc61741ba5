import json

import pytest

from meterbook.ops.alerts.channels import channels_of
from tests.support.harness import call, pick

FILE = """
x-monthly: &monthly {period: month, action: block}
people:
  - {id: 007, name: James, team: field}
prices:
  - {model: x, effective_from: 2026-01-01, input: 0.1, output: 0.30}
channels:
  - {id: hook, webhook: "http://127.0.0.1:9/${HOOK}"}
markups:
  - {id: m, multiplier: 1.50, effective_from: 2026-01-01, where: {team: [field]}}
fixed_costs:
  - {id: seat, amount_micros: 20_000_000, from_month: 2026-01, account_id: 007}
budgets:
  - id: field
    <<: *monthly
    limit_micros: 5_000_000
    where: {team: [field]}
    channels: [hook]
"""


@pytest.fixture
def apply(books, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "s3cret")

    def run(text, *options):
        (tmp_path / "books.yaml").write_text(text)
        return cli("apply", "books.yaml", *options)

    return run


def changes(ran):
    assert ran.code == 0, ran.err
    return [pick(each, "action section id") for each in json.loads(ran.out)["differences"]]


def test_a_preview_a_commit_and_a_second_commit(books, apply, monkeypatch):
    empty, preview = books.stored_text(), apply(FILE)

    assert books.stored_text() == empty
    assert "This would make 6 changes" in preview.out
    assert '"1.5"\n    effective_from: "2026-01-01T00:00:00+00:00"' in preview.out
    assert "s3cret" not in preview.out
    assert "whsec_" not in preview.out
    assert "shown this once: whsec_" in apply(FILE, "--commit").out
    books.send(call("a", model="x", input_tokens=10, output_tokens=10, account_id="007"))
    assert books.amount(team="field") == 6
    before = books.all("/v1/audit"), books.get("/v1/proxy/policy")["version"]
    assert changes(apply(FILE, "--commit", "--prune", "--json")) == []
    assert (books.all("/v1/audit"), books.get("/v1/proxy/policy")["version"]) == before

    with books.db.read() as tx:
        secret = channels_of(tx, "default")["hook"].secret
    monkeypatch.setenv("HOOK", "other")
    edited = FILE.replace("5_000", "6_000").replace("team: field}", "team: ''}")
    assert apply(edited, "--commit").out.splitlines() == [
        *("change people: 007", '    team: "field" -> ""'),
        *("change channels: hook", '    webhook: "(hidden)" -> "(hidden)"'),
        *("change budgets: field", "    limit_micros: 5000000 -> 6000000"),
        "Made 3 changes.",
    ]
    with books.db.read() as tx:
        assert channels_of(tx, "default")["hook"].secret == secret


def test_pruning_spares_caps_and_other_sections_and_orgs(books, apply):
    apply(FILE, "--commit")
    key_id = books.post("/v1/keys", account_id="007", cap_micros=1)["id"]
    books.put("/v1/budgets/theirs", org_id="b", period="day", action="alert", limit_micros=1)

    emptied = "budgets:\npeople: []\nprices: []\nmarkups: []\nfixed_costs: []"

    assert "Kept 3 items" in apply(emptied, "--commit").out
    pruned = apply(emptied, "--commit", "--prune", "--json")

    assert changes(pruned) == [
        ("remove", "budgets", "field"),
        ("remove", "markups", "m"),
        ("remove", "fixed_costs", "seat"),
    ]
    assert [each["id"] for each in books.all("/v1/budgets")] == [f"cap-{key_id}"]
    assert len(books.all("/v1/channels")) == len(books.all("/v1/budgets", org_id="b")) == 1


def test_a_mistake_anywhere_changes_nothing(books, apply):
    empty = books.stored_text()
    for old, new, cause in [
        ("[hook]", "[hok]", "budgets: field: channels: there is no channel 'hok'"),
        ("[field]", "[Field]", "did you mean 'field'"),
        ("1.50", "-1", "markups: m: multiplier"),
        ("${HOOK}", "${UNSET}", "channels[0].webhook: the variable UNSET is not set"),
        ("limit_micros", "limit", "budgets[0]: unknown field `limit`"),
        ("5_000_000", "5.5", "budgets[0].limit_micros"),
        ("people:", "people:\n  - {id: 007}", "people: 007 is given twice"),
        ("people:", "budgets: []\npeople:", "a name is given twice"),
        ("people:", "commit: true\npeople:", "unknown field `commit`"),
        (FILE, "", "must have sections"),
    ]:
        ran = apply(FILE.replace(old, new), "--commit")
        assert (ran.code, cause in ran.err) == (1, True), ran.err
    assert books.stored_text() == empty
    admin, theirs = books.as_("admin"), [{"id": "x", "org_id": "b"}]
    hook = [{"id": "x", "webhook": "http://127.0.0.1:9/"}]

    assert admin.refusal("POST", "/v1/apply", {"people": theirs})[0] == 403
    assert admin.refusal("POST", "/v1/apply", {"channels": hook})[0] == 403
