"""Finds executions by a request's or a response's id.

Those ids are random, so a database's index would write a page for each of them. Their digests are
kept in sorted arrays instead, called runs. Each transaction adds one, and merges it with the last
ones while they are of a like size. Calls are matched only with others that are near in time, so
the projector needs just the latest runs, and keeps those in memory.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from sqlalchemy import delete, select

from meterbook.core.digests import digest64
from meterbook.core.events.event import SOURCES
from meterbook.core.times import HOUR_MS
from meterbook.storage.log.cells import Array
from meterbook.storage.log.scan import Range
from meterbook.storage.schema import id_runs
from meterbook.storage.transaction import Transaction

# The runs of requests. Those of responses are kept apart for each source, under its name.
REQUESTS = ""
# Senders choose the names, so after `_NAMES_MAX` the new ones share these runs.
MIXED = "(other)"

_NAMES_MAX = 32
_KEYS_PER_REQUEST_ID = 2**24
_HOURS = 2**20
_RUN_SIZE_MAX = 2**18
_KEPT_SECONDS = 10

_run = id_runs.c
_HEADS = select(*list(_run)[:-2]).order_by(_run.run_no)
# By a run's digest: its keys, and when they were last used.
_kept: dict[int, tuple[Array, float]] = {}


def request_key(org_id: str, request_id: str, *sender: str) -> int:
    """The keys of one id lie together, and the reported account and the key tell them apart.

    With no sender, this is the first of them. No request can be joined under that one.
    """
    first = digest64((org_id, request_id)) & -_KEYS_PER_REQUEST_ID
    return first + _sender_no(sender) if sender else first


@lru_cache(maxsize=20_000)
def _sender_no(sender: tuple[str, ...]) -> int:
    return 1 + digest64(sender) % (_KEYS_PER_REQUEST_ID - 1)


def response_key(org_id: str, response_id: str) -> int:
    """The first of one id's keys. Each has its hour added, for a vendor that reuses an id."""
    return digest64((org_id, response_id)) & -_HOURS


def hour_of(at_ms: int) -> int:
    hour = at_ms // HOUR_MS
    return hour if 0 <= hour < _HOURS else 0 if hour < 0 else _HOURS - 1


class NewIds:
    def __init__(self) -> None:
        # By source: a key, a `fact_id` and a time for each, in the order added.
        self._added: dict[str, list[tuple[int, int, int]]] = {}

    def add(self, source: str, key: int, fact_id: int, at_ms: int) -> None:
        self._added.setdefault(source, []).append((key, fact_id, at_ms))

    def add_response(
        self, org_id: str, source: str, response_id: str, fact_id: int, at_ms: int
    ) -> None:
        self.add(source, response_key(org_id, response_id) + hour_of(at_ms), fact_id, at_ms)

    def store(self, tx: Transaction) -> None:
        """The caller holds the log's lock."""
        runs = tx.rows(_HEADS) if self._added else ()
        last_no = runs[-1].run_no if runs else 0
        names, filed = {run.source for run in runs}, dict[str, list[tuple[int, int, int]]]()
        for source, added in self._added.items():
            is_full = MIXED in names or len(names) >= _NAMES_MAX
            is_apart = not is_full or source in names or source in (REQUESTS, *SOURCES)
            names.add(name := source if is_apart else MIXED)
            filed.setdefault(name, []).extend(added)
        for run_no, (source, added) in enumerate(filed.items(), last_no + 1):
            earlier = [run for run in runs if run.source == source]
            _store_run(tx, run_no, source, earlier, *map(np.array, zip(*added, strict=True)))


def _store_run(
    tx: Transaction,
    run_no: int,
    source: str,
    earlier: list[Any],
    keys: Array,
    fact_ids: Array,
    times: Array,
) -> None:
    first_ms, last_ms = int(times.min()), int(times.max())
    while earlier and earlier[-1].size <= min(2 * len(keys), _RUN_SIZE_MAX - len(keys)):
        run = earlier.pop()
        keys = np.concatenate((_keys_of(tx, run), keys))
        fact_ids = np.concatenate((_fact_ids_of(tx, run), fact_ids))
        first_ms, last_ms = min(first_ms, run.first_ms), max(last_ms, run.last_ms)
        tx.execute(delete(id_runs).where(_run.run_no == run.run_no))
        _kept.pop(run.digest, None)
    # Equal keys stay in the order added.
    order = np.argsort(keys, kind="stable")
    width = "<u4" if fact_ids.max() < 2**32 else "<u8"
    packed = keys[order].astype("<i8").tobytes(), fact_ids[order].astype(width).tobytes()
    tx.insert(id_runs, [(run_no, source, len(keys), first_ms, last_ms, _digest(*packed), *packed)])


def forget_responses(tx: Transaction, fact_ids: Collection[int]) -> None:
    """The caller holds the log's lock."""
    for run in tx.rows(_HEADS.where(_run.source != REQUESTS)):
        stored = _fact_ids_of(tx, run)
        if not (stays := ~np.isin(stored, list(fact_ids))).all():
            keys, times = _keys_of(tx, run)[stays], np.array([run.first_ms, run.last_ms])
            tx.execute(delete(id_runs).where(_run.run_no == run.run_no))
            if len(keys):
                _store_run(tx, run.run_no, run.source, [], keys, stored[stays], times)


def last_opened(tx: Transaction, keys: Collection[int], within: Range) -> list[int]:
    """The `fact_id` last added under each request's key. It may pass over a key that has none
    within the range of time."""
    runs = tx.rows(_HEADS.where(_run.source == REQUESTS))
    near_no = min((run.run_no for run in runs if _overlaps(run, within)), default=2**62)
    wanted, found = np.sort(np.fromiter(keys, np.int64, len(keys))), list[int]()
    for run in reversed([run for run in runs if run.run_no >= near_no]):
        stored = _keys_of(tx, run, keep=True)
        places = stored.searchsorted(wanted, "right") - 1
        if (is_there := stored[places] == wanted).any():
            found += _fact_ids_of(tx, run)[places[is_there]].tolist()
            wanted = wanted[~is_there]
    return found


def with_request_id(tx: Transaction, org_id: str, request_id: str) -> list[int]:
    """The `fact_id` of each execution that opened a request with this id, or is in no request."""
    first = request_key(org_id, request_id)
    runs = tx.rows(_HEADS.where(_run.source == REQUESTS))
    return _between(tx, runs, [(first, first + _KEYS_PER_REQUEST_ID - 1)], keep=False)


def runs_of_responses(tx: Transaction, within: Range) -> list[Any]:
    return [run for run in tx.rows(_HEADS.where(_run.source != REQUESTS)) if _overlaps(run, within)]


def holds_any(tx: Transaction, run: Any, spans: Sequence[Range]) -> Array:
    """For each first and last key, whether the run has one between them."""
    firsts, ends = _places(_keys_of(tx, run, keep=True), spans)
    return firsts < ends


def with_response_keys(
    tx: Transaction, spans: Sequence[Range], within: Range, keep: bool
) -> list[int]:
    """The `fact_id` of each execution between any first and last key."""
    return _between(tx, runs_of_responses(tx, within), spans, keep)


def read_runs(tx: Transaction) -> Iterator[tuple[str, Array | None, Array]]:
    """Each run's source, keys and ids. A run that is damaged has no keys."""
    for head in tx.rows(_HEADS):
        keys, ids = tx.row(select(_run.id_keys, _run.fact_ids).where(_run.run_no == head.run_no))
        if _digest(keys, ids) == head.digest:
            yield head.source, np.frombuffer(keys, "<i8"), _fact_ids_of(tx, head)
        else:
            yield head.source, None, np.empty(0)


def _between(tx: Transaction, runs: Sequence[Any], spans: Sequence[Range], keep: bool) -> list[int]:
    found: list[int] = []
    for run in runs if spans else ():
        firsts, ends = _places(_keys_of(tx, run, keep), spans)
        if (has := firsts < ends).any():
            fact_ids = _fact_ids_of(tx, run)
            for first, end in zip(firsts[has].tolist(), ends[has].tolist(), strict=True):
                found += fact_ids[first:end].tolist()
    return found


def _places(keys: Array, spans: Sequence[Range]) -> tuple[Array, Array]:
    firsts, lasts = np.asarray(spans, np.int64).T
    return keys.searchsorted(firsts), keys.searchsorted(lasts, "right")


def _overlaps(run: Any, within: Range) -> bool:
    return bool(run.first_ms <= within[1] and run.last_ms >= within[0])


def _keys_of(tx: Transaction, run: Any, keep: bool = False) -> Array:
    now = time.monotonic()
    if (kept := _kept.get(run.digest)) is None:
        stored = tx.value(select(_run.id_keys).where(_run.run_no == run.run_no))
        kept = np.frombuffer(stored, "<i8"), now
        for digest, (_, used_at) in _kept.copy().items():
            if used_at < now - _KEPT_SECONDS:
                _kept.pop(digest, None)
    if keep:
        _kept[run.digest] = kept[0], now
    return kept[0]


def _fact_ids_of(tx: Transaction, run: Any) -> Array:
    stored = tx.value(select(_run.fact_ids).where(_run.run_no == run.run_no))
    return np.frombuffer(stored, f"<u{len(stored) // run.size}").astype(np.int64)


def _digest(keys: bytes, fact_ids: bytes) -> int:
    digest = blake2b(keys, digest_size=8)
    digest.update(fact_ids)
    return int.from_bytes(digest.digest(), signed=True)
