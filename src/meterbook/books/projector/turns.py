"""Projects pages side by side on PostgreSQL, with the results that one projector would give.

Each projector claims the next page, and decides it in a snapshot. Then, in the order of the
claims, it takes the log's next numbers; writes its rows, beside the others; and commits, again in
that order. Only claiming, taking numbers and committing exclude the others.

An event that shares an event, request or response id with an earlier page that is still open is
held back, and decided once that page has committed. If an earlier page fails, the later ones give
up, and are claimed again.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from meterbook.books.projector.page import (
    Page,
    Waiting,
    decide_page,
    keys_of,
    load_waiting,
    store_page,
    store_totals,
    write_page,
)
from meterbook.core.times import Clock
from meterbook.storage import claims
from meterbook.storage.database import Database
from meterbook.storage.log.head import Head, read_head
from meterbook.storage.transaction import Transaction

_POLL_SECONDS = 0.004
# After this long, the wait is handed to the database, which ends a projector that has frozen.
_POLLING_SECONDS_MAX = 2.0


class EarlierPageFailed(Exception):
    """This page must not be committed before it."""


class Turn:
    """One page. `tx` writes it, and must stay open for as long as the claim is to hold."""

    def __init__(
        self,
        db: Database,
        tx: Transaction,
        clock: Clock,
        choose: Callable[[Transaction, set[int]], list[int]],
    ) -> None:
        """`choose` picks a page, given the events that others have claimed."""
        self._db, self._tx, self._clock = db, tx, clock
        self.locked_ns, token = 0, claims.join_projectors(tx)
        with db.write_aside() as aside:
            self._earlier = claims.live_claims(aside)
            with self.excluding_others():
                taken = {n for claim in self._earlier for n in claims.numbers_in(claim.ods_ids)}
                self.ods_ids = choose(aside, taken)
                if self.ods_ids:
                    self._number = claims.add_claim(
                        aside, token, self.ods_ids, [c.claim_no for c in self._earlier]
                    )

    def project(self) -> list[Page]:
        """Return the pages that `tx` now holds. It is our turn, and the caller must commit."""
        with self._db.read() as snapshot:
            waiting = load_waiting(snapshot, self.ods_ids)
            keys = keys_of(waiting)
            self._publish(keys=claims.as_text({key for each in keys for key in each}))
            theirs = {
                key for row in self._once_published("keys") for key in claims.numbers_in(row.keys)
            }
            free, held_back = _apart(waiting, keys, theirs)
            page = decide_page(snapshot, read_head(snapshot), free)
        touched = page.change_set.touched()
        earlier = self._once_published("head", "touched")
        if any(not touched.isdisjoint(claims.numbers_in(row.touched)) for row in earlier):
            return self._after_the_others(None, self.ods_ids)
        if held_back:
            return self._after_the_others(page, held_back)
        with self.excluding_others(), self._db.write_aside() as aside:
            head = msgspec.json.decode(earlier[-1].head, type=Head) if earlier else read_head(aside)
            self._number_after(head, page)
            page.numbering.complete(aside)
            self._publish_end(aside, page.change_set.head, touched)
        write_page(self._tx, page)
        self._wait_for_commits()
        with self.excluding_others():
            store_totals(self._tx, page)
            claims.publish(self._tx, self._number, is_done=True)
        return [page]

    @contextmanager
    def excluding_others(self) -> Iterator[None]:
        started_ns = time.perf_counter_ns()
        yield
        self.locked_ns += time.perf_counter_ns() - started_ns

    def _after_the_others(self, decided: Page | None, rest: Sequence[int]) -> list[Page]:
        tx, pages = self._tx, []
        self._wait_for_commits()
        with self.excluding_others():
            if decided:
                self._number_after(read_head(tx), decided)
                store_page(tx, decided)
                pages.append(decided)
            pages.append(page := decide_page(tx, read_head(tx), load_waiting(tx, rest)))
            self._number_after(read_head(tx), page)
            store_page(tx, page)
            self._publish_end(
                tx, page.change_set.head, {n for each in pages for n in each.change_set.touched()}
            )
            claims.publish(tx, self._number, is_done=True)
        return pages

    def _number_after(self, head: Head, page: Page) -> None:
        head.booked_ms, head.lock_count = max(head.booked_ms, self._clock()), head.lock_count + 1
        page.change_set.follow(head)

    def _publish_end(self, tx: Transaction, head: Head, touched: set[int]) -> None:
        claims.publish(
            tx,
            self._number,
            head=msgspec.json.encode(head).decode(),
            touched=claims.as_text(touched),
        )

    def _publish(self, **values: object) -> None:
        with self._db.write_aside() as aside:
            claims.publish(aside, self._number, **values)

    def _once_published(self, *names: str) -> list[Any]:
        """Of each earlier claim, in order."""
        found, deadline = [], time.monotonic() + _POLLING_SECONDS_MAX
        for claim in self._earlier:
            has_ended = False
            while not (row := claims.published(self._tx, claim.claim_no, *names))[1]:
                if has_ended:
                    raise EarlierPageFailed
                time.sleep(_POLL_SECONDS)
                has_ended = claims.has_ended(
                    self._tx, claim.token, wait=time.monotonic() > deadline
                )
            found.append(row)
        return found

    def _wait_for_commits(self) -> None:
        for claim in self._earlier:
            claims.has_ended(self._tx, claim.token, wait=True)
            if not claims.published(self._tx, claim.claim_no).is_done:
                raise EarlierPageFailed


def _apart(waiting: Waiting, keys: list[set[int]], theirs: set[int]) -> tuple[Waiting, list[int]]:
    """The events that can be decided now, and the ids of those that a chain of keys holds back."""
    held, tainted = set[int](), set(theirs)
    while more := [
        n for n, own in enumerate(keys) if n not in held and not tainted.isdisjoint(own)
    ]:
        held.update(more)
        tainted = {key for n in more for key in keys[n]}
    return waiting.without(held), [waiting.ods_ids[n] for n in sorted(held)]
