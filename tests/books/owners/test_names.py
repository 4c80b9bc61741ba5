import pytest

from tests.support.harness import call


@pytest.fixture
def people(books):
    names = {"anna": "Anna Lee", "a": "A", "user1": "Sam", "dev-a": "Sam"}
    entries = [
        {"kind": "account", "id": i, "name": n, "team": "Research"} for i, n in names.items()
    ]
    books.post("/v1/directory", entries=entries)
    books.send(call("stray", account_id="A"))


def test_typed_text_is_matched_with_what_the_books_know(books, people):
    expected = {
        "anna": ("known", ["anna"]),
        "Anna Lee": ("known", ["anna"]),
        "A": ("ambiguous", ["A", "a"]),
        "id:A": ("known", ["A"]),
        "Sam": ("ambiguous", ["dev-a", "user1"]),
        "ANNA ": ("variant", ["anna"]),
        "annalee": ("variant", ["anna"]),
        **dict.fromkeys(("ana", "anan", "anne", "hanna"), ("near", ["anna"])),
        "dev_a": ("near", ["dev-a"]),
        "user2": ("unknown", ["user1"]),
        "dev-b": ("unknown", ["dev-a"]),
        "zzz": ("unknown", []),
    }

    found = {text: books.get("/ui/names", kind="account", text=text) for text in expected}

    assert {
        t: (m["finding"], [p["id"] for p in m["nearest"]]) for t, m in found.items()
    } == expected
    assert books.get("/ui/names", kind="team", text="x", org_id="other")["finding"] == "first"


def test_a_mistyped_name_is_refused_unless_it_is_said_to_be_new(books, people, cli, tmp_path):
    (file := tmp_path / "staff.csv").write_text("id,team\nbo,research\n")
    refused = {
        ("ledger", "topup", "zed", "5"): "'zed' is not known",
        ("ledger", "topup", "A", "5"): "write id:A or id:a",
        ("keys", "create", "--account", "ana"): "did you mean 'anna' (Anna Lee)?",
        ("keys", "create", "--staff", file): "did you mean 'Research'?",
        ("tokens", "create", "--role", "viewer", "--team", "Sales"): "'Sales' is not known",
        ("budgets", "set", "b", "--limit", "1", "--where", "team=Reserch"): "'Research'",
    }
    budget = {"period": "day", "action": "block", "limit_micros": 1, "where": {"team": ["Reserch"]}}

    for command, cause in refused.items():
        assert cause in cli(*command).err, command
    assert "'anna'" in cli("report", "--where", "account=Anna").err
    assert "'Research'" in books.refusal("PUT", "/v1/budgets/b", budget)[1]
    assert [cli(*command, "--new").code for command in refused] == [0] * len(refused)
    assert cli("keys", "create", "--account", "intern").code == 0
    assert "for anna" in cli("ledger", "topup", "Anna Lee", "5").out
