import os

import pytest

from meterbook.core.errors import BadInput
from meterbook.core.system.settings import load_settings, split_address


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.chdir(tmp_path)


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    (tmp_path / "meterbook.toml").write_text('\ufefflisten = "f:1"\r\nusers_see_tokens = true')
    assert (load_settings().listen, load_settings().users_see_tokens) == ("f:1", True)

    os.environ["LISTEN_ADDR"] = "a:2"
    assert load_settings().listen == "a:2"
    os.environ |= {"METERBOOK_LISTEN": "e:3", "METERBOOK_USERS_SEE_TOKENS": "false"}
    assert (load_settings(listen=None).listen, load_settings().users_see_tokens) == ("e:3", False)
    assert load_settings(listen="g:4").listen == "g:4"


def test_the_file_is_also_found_in_the_data_folder(tmp_path):
    (tmp_path / "books").mkdir()
    (tmp_path / "books/meterbook.toml").write_text('unknown_keys = "review"')

    assert load_settings(data="books").unknown_keys == "review"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('lisen = "x"', "lisen"),
        ('unknown_keys = "maybe"', "unknown_keys: must be one of review, trust$"),
        ('backup_every = "1d"', "backup_every: must be a duration such as 30s, 15m or 24h$"),
        ("= =", "not TOML"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, cause):
    (tmp_path / "meterbook.toml").write_text(content)

    with pytest.raises(BadInput, match=cause):
        load_settings()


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
