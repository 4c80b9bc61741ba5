import os

import pytest

from meterbook.core.errors import BadInput, Conflict
from meterbook.core.system.settings import load_settings, split_address
from meterbook.core.times import duration_seconds
from meterbook.ops.opening import open_books


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.chdir(tmp_path)


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    (tmp_path / "meterbook.toml").write_text('\ufefflisten = "f:1"\r\nusers_see_tokens = true')
    assert (load_settings().listen, load_settings().users_see_tokens) == ("f:1", True)

    os.environ |= {"METERBOOK_LISTEN": "e:3", "METERBOOK_USERS_SEE_TOKENS": "false"}
    assert (load_settings(listen=None).listen, load_settings().users_see_tokens) == ("e:3", False)
    assert load_settings(listen="g:4").listen == "g:4"


def test_other_programs_variables_are_not_read():
    usual = load_settings()

    os.environ |= {"LOG_LEVEL": "trace", "LISTEN_ADDR": ":80", "DATABASE_DSN": "postgresql://x"}

    assert load_settings() == usual


def test_no_books_are_begun_while_database_dsn_may_name_others(tmp_path):
    settings = load_settings(data="books")
    os.environ["DATABASE_DSN"] = "postgresql://x"

    with pytest.raises(Conflict, match="rename it to METERBOOK_DATABASE"), open_books(settings):
        pass
    assert not (tmp_path / "books").exists()


def test_the_file_is_also_found_in_the_data_folder(tmp_path):
    (tmp_path / "books").mkdir()
    (tmp_path / "books/meterbook.toml").write_text('unknown_keys = "review"')

    assert load_settings(data="books").unknown_keys == "review"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('lisen = "x"', "unknown field `lisen`; did you mean `listen`"),
        ('unknown_keys = "maybe"', "unknown_keys: must be one of review, trust$"),
        *[
            (f"backup_every = {text}", "backup_every: must be a duration such as 30s, 1h30m or 1d$")
            for text in ('"1M"', '"P1M"', '"1:30"', '"1h30"', '"P"', '"1,5h"', "-1", "true", "inf")
        ],
        *[
            (f"request_timeout = {text}", "request_timeout: must be a duration such as 30s")
            for text in ('"PT30S"', '"01:30:00"')
        ],
        ("request_timeout = 01:30:00", "request_timeout: "),
        ("= =", "not TOML"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, cause):
    (tmp_path / "meterbook.toml").write_text(content)

    with pytest.raises(BadInput, match=cause):
        load_settings()


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (0.25, ["250ms", "0.25", ".25s", "250 ms"]),
        (30, ["30", "30s", "30S", " 30 sec ", "30 seconds", "15s15s"]),
        (5_400, ["1h30m", "1h 30m", "90min", "1.5h", "1 hour, 30 minutes"]),
        (900, ["15m"]),
        (86_400, ["1d", "1 day", "24h", "24H"]),
        (694_800, ["1w1d1h"]),
    ],
)
def test_a_duration_is_read_in_every_usual_spelling(tmp_path, seconds, spellings):
    for text in spellings:
        (tmp_path / "meterbook.toml").write_text(f'backup_every = "{text}"')
        os.environ["METERBOOK_REQUEST_TIMEOUT"] = text
        settings = load_settings()
        assert duration_seconds(settings.backup_every) == seconds, text
        assert settings.request_seconds_max == seconds, text


@pytest.mark.parametrize(("value", "seconds"), [("30", 30), ("2.5", 2.5)])
def test_a_duration_needs_no_quotes(tmp_path, value, seconds):
    (tmp_path / "meterbook.toml").write_text(f"request_timeout = {value}")

    assert load_settings().request_seconds_max == seconds


def test_yes_and_no_are_booleans_only_where_one_is_wanted():
    os.environ |= {
        "METERBOOK_KEY_SIGN_IN": "Yes",
        "METERBOOK_USERS_SEE_TOKENS": "off",
        "METERBOOK_CPA_ORG": "no",
        "METERBOOK_CPA_KEY": "${a}",
    }

    settings = load_settings(roles=["query"])

    assert (settings.key_sign_in, settings.users_see_tokens) == (True, False)
    assert (settings.cpa_org, settings.cpa_key, settings.roles) == ("no", "${a}", ["query"])


def test_a_terminal_gets_only_warnings_unless_asked(monkeypatch):
    assert load_settings().log_level == "info"
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert (load_settings().log_level, load_settings(log_level="info").log_level) == (
        "warning",
        "info",
    )


def test_addresses():
    assert split_address("listen", ":27300") == ("0.0.0.0", 27300)
    assert split_address("listen", "[::1]:80") == ("::1", 80)
    for bad in ("27300", "host:", "host:70000"):
        with pytest.raises(BadInput, match="HOST:PORT"):
            split_address("listen", bad)
