import pytest

from tests.support.harness import ALWAYS, call, pick


def analysis(books, by):
    return books.get("/v1/stats/analysis", **ALWAYS, by=by)


def test_renaming_and_deleting_rewrite_no_history(books, cli):
    books.send(call("a", account_id="ana", output_tokens=1))
    head_seq = books.diagnostics()["head_seq"]

    cli("directory", "set", "account", "ana", "--name", "Ana", "--team", "red")
    cli("directory", "set", "account", "ana", "--name", "Ana L.")
    cli("directory", "set", "account", "ana", "--deleted")
    books.post(
        "/v1/directory", org_id="b", entries=[{"kind": "account", "id": "ana", "name": "No"}]
    )

    answer = analysis(books, "account")
    assert (answer["rows"][0]["account"], answer["names"]) == (
        "ana",
        {"account": {"ana": "Ana L."}},
    )
    assert [pick(e, "name team deleted") for e in books.all("/v1/directory")] == [
        ("Ana L.", "red", True)
    ]
    assert "Ana L." in cli("report", "--start", "2026-01-01", "--by", "account").out
    assert books.diagnostics()["head_seq"] == head_seq


def test_a_file_of_names_and_a_breakdown_by_team(books, cli, tmp_path):
    books.send(*(call(name, account_id=name, output_tokens=1) for name in ("ana", "bo", "cy")))
    saved = "\ufeffStaff\r\n\r\nID;Kind;Name;Team\r\n"
    saved += "ana;;Ana;red\r\nbo;Account;;red\r\n;;;\r\nk;key;CI;\r\n"
    (tmp_path / "staff.csv").write_text(saved)

    assert cli("directory", "load", "staff.csv").out == "Changed 3; 0 already so.\n"
    assert cli("directory", "load", "staff.csv").out == "Changed 0; 3 already so.\n"

    assert [pick(row, "team amount_micros") for row in analysis(books, "team")["rows"]] == [
        ("red", 20),
        ("", 10),
    ]
    assert [entry["id"] for entry in books.all("/v1/directory", limit=1)] == ["ana", "bo", "k"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,nmae\na,b", "it has 'id', 'nmae'"),
        ("id,kind,team\na,account,x\nk,key,x", "line 3: team: only an account"),
        ("id,name\na,A\n,B", "line 3: object missing required field `id`"),
    ],
)
def test_a_bad_file_changes_nothing_and_says_why(books, cli, tmp_path, content, cause):
    (tmp_path / "staff.csv").write_text(content)

    assert cause in cli("directory", "load", "staff.csv").err
    assert books.all("/v1/directory") == []
