"""A random history in which write transactions fail, just before or just after their commit.

    python -m tests.system.simulation FIRST_SEED LAST_SEED

runs a range of seeds, even ones on SQLite and odd ones on PostgreSQL. A failure replays from its
seed, since the clock and every choice come from it.
"""

import gc
import logging
import random
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager

from meterbook.core.errors import Unavailable
from meterbook.core.system.settings import Settings
from tests.support.harness import SERVICE_TOKEN, opener
from tests.support.postgres import Postgres
from tests.support.statement_cache import share_compiled_statements
from tests.support.templates import Templates
from tests.system.history import History, span

STEPS = 45
FAULT_CHANCE = 0.15
FAULTS_PER_STEP_MAX = 3


class Simulation(History):
    def __init__(self, seed, open_with):
        self.faults, self.commits = Counter(), 0
        self._fault_rng, self._faults_left = random.Random(f"faults {seed}"), 0
        super().__init__(random.Random(seed), open_with)
        books = self.books
        self._write, self._request = books.db.write, books.request
        books.db.write, books.request = self._faulty_write, self._request_until_answered
        for name in ("project", "fold", "rebuild", "archive"):
            setattr(books, name, self._retrying(getattr(books, name)))
        self.steps = {
            self._retrying(step) if step in (self.fold_some, self.seal) else step: weight
            for step, weight in self.steps.items()
        }

    def run(self):
        for step in range(STEPS):
            self._faults_left = FAULTS_PER_STEP_MAX
            self.step()
            if step in (STEPS // 2, STEPS - 1):
                self.audit()
        assert self.books.breaches() == []
        assert self.books.diagnostics()["pending_events"] == 0

    @contextmanager
    def _faulty_write(self, **options):
        fault = None
        if self._faults_left and self._fault_rng.random() < FAULT_CHANCE:
            fault = self._fault_rng.choice(["before the commit", "after the commit"])
            self._faults_left -= 1
        with self._write(**options) as tx:
            yield tx
            self._strike(fault, "before the commit")
        self.commits += 1
        self._strike(fault, "after the commit")

    def _strike(self, fault, now):
        if fault == now:
            self.faults[fault] += 1
            raise Unavailable(f"simulated: {fault}")

    def _request_until_answered(self, *arguments, **params):
        while (response := self._request(*arguments, **params)).status_code == 503:
            assert response.json()["message"] == "simulated"
        return response

    def _retrying(self, work):
        def until_done(*arguments, **options):
            while True:
                try:
                    return work(*arguments, **options)
                except Unavailable as error:
                    if "simulated" not in str(error):
                        raise

        return until_done

    def deliver(self, batch):
        """A batch whose reply was lost has been told twice, so the model is told twice."""
        before = self.commits
        receipt = self.books.collect(*batch)
        told = [self.model.send(batch, self.books.now_ms) for _ in range(self.commits - before)]
        assert (receipt["accepted"], receipt["duplicated"]) == told[-1]
        self.books.project(self.rng.choice([1, 2, 5, 1_000]))

    def take_back(self, **rows):
        """After a lost reply nothing is left to take back, so the preview stands for the answer."""
        preview = self.books.post("/v1/imports/replace", **rows)
        super().take_back(**rows)
        return preview

    def price_again(self):
        """A lost reply takes its page's sum with it, so only the books can be compared."""
        org, within, how = "default", self.range(), self.rng.choice(["settle", "reprice"])
        preview = self.books.post(f"/v1/ledger/{how}", **span(*within))["spend_delta_micros"]
        self.books.post(f"/v1/ledger/{how}", **span(*within), commit=True)
        assert preview == getattr(self.model, how)(org, *within, self.books.now_ms)


def main(first, last):
    share_compiled_statements()
    failed, faults = [], Counter()
    with Postgres() as postgres, tempfile.TemporaryDirectory() as shared:
        templates = Templates(shared)
        for seed in range(first, last + 1):
            url = postgres.new_database() if seed % 2 else None
            with ExitStack() as stack:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                settings = Settings(
                    data=folder, database=url, service_token=SERVICE_TOKEN, catalogue_url="none"
                )
                if url:
                    templates.copy_to_postgres(postgres, url)
                else:
                    templates.copy_to_sqlite(settings)
                simulation = Simulation(seed, opener(stack, settings))
                try:
                    simulation.run()
                except Exception:
                    failed.append(seed)
                    print(f"seed {seed} failed:\n{traceback.format_exc()}", flush=True)
                faults += simulation.faults
            if url:
                postgres.drop_database(url)
            del simulation
            gc.collect()
            gc.freeze()
    print(f"{last - first + 1} seeds, with faults {dict(faults)}; failed: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    logging.disable()
    gc.set_threshold(20_000)
    sys.exit(main(*map(int, sys.argv[1:])))
