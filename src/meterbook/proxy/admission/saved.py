"""The files in which a proxy keeps what it last knew. A failure to write them fails no call."""

import logging
import os
import secrets
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.budgets.policy import Access, Policy
from meterbook.core.text import describe
from meterbook.proxy.admission.spending import LastAnswer

_log = logging.getLogger(__name__)
Content = TypeVar("Content")


class Budgets(Struct):
    """The policy is the one that the figures belong to, without its keys and catalogue."""

    policy: Policy
    known: dict[str, LastAnswer]


class Ended(Struct):
    """The keys that have been seen revoked, by id, and the tokens that were replaced, by digest."""

    keys: set[str] = set()
    tokens: set[str] = set()


class SavedPolicy:
    def __init__(self, folder: Path) -> None:
        self._folder, self._budgets = folder, b""
        self._keyless = "", b""
        self._ended = self._read("ended.json", Ended) or Ended()
        saved = self._read("policy.json", Access)
        self.access = saved and self._without_ended(saved)
        self.policy = self._read("policy.json", Policy)
        self.budgets = self._read("budgets.json", Budgets)
        self.proxy_id = self._read("id.json", str) or secrets.token_hex(8)

    def save_policy(self, content: bytes) -> None:
        """Its keys are taken even if the rest of it cannot be read."""
        access, was = msgspec.json.decode(content, type=Access), self.access
        ids = {key.id for key in access.keys.values()}
        # Books that are restored from a backup do not know of later revocations and rotations.
        replaced = {
            d for d, k in (was.keys if was else {}).items() if k.id in ids
        } - access.keys.keys()
        ended = Ended(self._ended.keys | set(access.revoked), self._ended.tokens | replaced)
        if ended != self._ended:
            self._ended = ended
            self._write("ended.json", msgspec.json.encode(ended))
        self._write("id.json", msgspec.json.encode(self.proxy_id))
        self._write("policy.json", content)
        self.access = self._without_ended(access)
        try:
            self.policy = msgspec.json.decode(content, type=Policy)
        except msgspec.ValidationError as error:
            _log.error("the server's budgets cannot be read", extra={"cause": describe(error)})

    def _without_ended(self, access: Access) -> Access:
        keys, tokens = self._ended.keys, self._ended.tokens
        live = {d: k for d, k in access.keys.items() if k.id not in keys and d not in tokens}
        return replace(access, keys=live)

    def save_budgets(self, policy: Policy, known: bytes) -> bool:
        if self._keyless[0] != policy.version:
            self._keyless = (
                policy.version,
                msgspec.json.encode(replace(policy, keys={}, revoked=[], catalogue="")),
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
