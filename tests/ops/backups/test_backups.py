import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from meterbook.ops.backups import copying
from meterbook.ops.backups.schedule import BackingUp
from meterbook.ops.opening import store_segment_folder
from meterbook.storage import schema
from meterbook.storage.places import Folder
from tests.support.harness import call, opener
from tests.system.history import END, History


@pytest.fixture(params=["into sqlite", "into postgresql"])
def target(request, settings, postgres, tmp_path):
    url = (
        postgres.new_database() if "postgresql" in request.param else f"sqlite:///{tmp_path}/new.db"
    )
    return replace(settings, data=str(tmp_path / "new"), database=url)


def restore(cli, target):
    return cli("restore", "backup", "--data", target.data, "--database", target.database)


def test_restored_books_have_every_row_and_go_on_from_there(open_with, cli, target):
    def tables(books):
        books.sql("UPDATE installation SET segment_folder = ''")
        with books.db.read() as tx:
            return {
                t.name: sorted(map(tuple, tx.rows(t.select())))
                for t in schema.metadata.sorted_tables
            }

    history = History(random.Random(7), open_with)
    for _ in range(20):
        history.step()
    history.books.archive(END + 10**8)
    history.send()
    original = history.books

    assert cli("backup", "backup").out.endswith(" projection events to backup, and verified.\n")
    assert restore(cli, target).code == 0

    with ExitStack() as stack:
        history.books = opener(stack, target)(timezone=None)
        history.books.now_ms = original.now_ms
        assert tables(history.books) == tables(original)
        for _ in range(10):
            history.step()
        history.audit()
    assert "these books are in use" in restore(cli, target).err


def test_the_ids_of_archived_events_are_not_given_again(books, cli, target):
    books.send(call("a", output_tokens=1), call("b", output_tokens=2))
    books.archive("2027-01-01")
    assert (cli("backup", "backup").code, restore(cli, target).code) == (0, 0)

    with ExitStack() as stack:
        for each in (books, opener(stack, target)()):
            each.send(call("c", output_tokens=4))
            assert (each.amount(), each.breaches()) == (70, [])


def test_a_backup_taken_while_events_arrive_adds_up(books, tmp_path):
    def send():
        for number in range(5):
            books.send(call(str(number), output_tokens=1))

    breaches = []
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        while len(breaches) < 3 or not sending.done():
            folder = Folder(tmp_path / str(len(breaches)))
            breaches.append(copying.make_backup(books.db, folder, 0, tmp_path))

    assert (set(breaches), sending.result(), books.amount()) == ({None}, None, 50)


def test_a_damaged_backup_is_refused_before_anything_is_written(books, cli, tmp_path):
    books.send(call("a", output_tokens=1))
    books.archive("2026-06-01")
    cli("backup", "backup")
    assert "is there already" in cli("backup", "backup").err
    names = json.loads((tmp_path / "backup/manifest.json").read_text())["sha256"]

    for name in names:
        whole = (path := tmp_path / "backup" / name).read_bytes()
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        assert f"{name} is missing or damaged" in cli("restore", "backup", "--data", "new").err
        path.write_bytes(whole)
    assert (len(names), (tmp_path / "new").exists()) == (3, False)


def test_a_restore_does_not_replace_books_that_have_only_a_budget(books, cli):
    cli("backup", "backup")
    cli("budgets", "set", "all", "--limit", "5")

    assert "these books are in use" in cli("restore", "backup").err
    assert [each["id"] for each in json.loads(cli("budgets", "list", "--json").out)["items"]] == [
        "all"
    ]


def test_scheduled_backups_keep_the_last_few_that_are_sound(open_with):
    books = open_with(backup_dir="backups", backup_every="1h", backup_keep=2)
    worker, folder = (
        BackingUp(books.db, books.clock, books.settings),
        books.settings.folder / "backups",
    )

    def after_minutes(minutes):
        for _ in range(minutes // 30):
            books.now_ms += 1_800_000
            worker.step()
        return sorted(path.name.removeprefix("meterbook-20260801T") for path in folder.iterdir())

    assert after_minutes(150) == ["133000Z", "143000Z"]
    books.sql("INSERT INTO balances VALUES ('default', 'nobody', 1)")
    assert after_minutes(90) == ["133000Z", "143000Z", "160000Z-unsound"]
    assert "backup_last_success_seconds 1.7855946e+09" in books.client.get("/metrics").text


@pytest.mark.parametrize("loss", ["other books", "an older log"])
def test_backups_of_more_than_the_present_books_are_never_pruned(open_with, loss):
    books = open_with(backup_dir="backups", backup_every="1h", backup_keep=1)
    worker, folder = (
        BackingUp(books.db, books.clock, books.settings),
        books.settings.folder / "backups",
    )
    worker.step()
    (precious,) = folder.glob("*/manifest.json")
    change = {"books_id": "other"} if loss == "other books" else {"event_seq": 700}
    precious.write_text(json.dumps(json.loads(precious.read_text()) | change))

    for _ in range(3):
        books.now_ms += 3_600_000
        worker.step()

    assert sorted(path.name[-7:] for path in folder.iterdir()) == ["120000Z", "150000Z"]


def test_books_that_are_not_there_are_not_backed_up(cli, tmp_path):
    ran = cli("backup", "backup")

    assert (ran.code, "there are no books" in ran.err) == (1, True)
    assert not (tmp_path / "backup").exists()


def test_a_backup_can_be_made_through_a_link(books, cli, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")

    assert cli("backup", "link").out == "Backed up 0 projection events to link, and verified.\n"
    assert (tmp_path / "real/manifest.json").exists()


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_folder_without_the_archive_is_refused(books, cli):
    books.send(call("a", output_tokens=1))
    books.archive("2026-06-01")
    store_segment_folder(books.db)

    for command in (["backup", "backup"], ["serve", "--listen", "127.0.0.1:0"]):
        assert "give the same --data" in cli(*command, "--data", "elsewhere").err


def test_a_backup_made_while_the_clock_was_ahead_holds_up_no_other(books, settings):
    settings = replace(settings, backup_dir="backups", backup_keep=1)
    books.now_ms += 365 * 86_400_000
    BackingUp(books.db, books.clock, settings).step()
    books.now_ms -= 365 * 86_400_000

    BackingUp(books.db, books.clock, settings).step()

    assert [path.name for path in (settings.folder / "backups").iterdir()] == [
        "meterbook-20260801T120000Z"
    ]
