"""The files in which a proxy keeps what it last knew. A failure to write them fails no call."""

import logging
import os
import secrets
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.budgets.policy import Policy
from meterbook.core.text import describe
from meterbook.proxy.admission.spending import Known

_log = logging.getLogger(__name__)
Content = TypeVar("Content")


class Budgets(Struct):
    """The policy is the one that the figures belong to, without its keys and catalogue."""

    policy: Policy
    known: dict[str, Known]


class SavedPolicy:
    def __init__(self, folder: Path) -> None:
        self._folder, self._budgets = folder, b""
        self._keyless = "", b""
        self.policy = self._read("policy.json", Policy)
        self.budgets = self._read("budgets.json", Budgets)
        self.proxy_id = self._read("id.json", str) or secrets.token_hex(8)

    def save_policy(self, content: bytes) -> Policy:
        policy = msgspec.json.decode(content, type=Policy)
        self._write("id.json", msgspec.json.encode(self.proxy_id))
        self._write("policy.json", content)
        return policy

    def save_budgets(self, policy: Policy, known: bytes) -> bool:
        if self._keyless[0] != policy.version:
            self._keyless = (
                policy.version,
                msgspec.json.encode(replace(policy, keys={}, catalogue="")),
            )
        content = b'{"policy":%b,"known":%b}' % (self._keyless[1], known)
        if content != self._budgets and self._write("budgets.json", content):
            self._budgets = content
        return content == self._budgets

    def _read(self, name: str, kind: type[Content]) -> Content | None:
        try:
            return msgspec.json.decode((self._folder / name).read_bytes(), type=kind)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            _log.error(
                "a saved file cannot be read", extra={"file": name, "cause": describe(error)}
            )
            return None

    def _write(self, name: str, content: bytes) -> bool:
        try:
            with (temporary := self._folder / f"{name}.new").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(self._folder / name)
        except OSError:
            return False
        return True
