"""Up to four proxies spend from the same budgets, through cancels, errors, kills and outages.

The gates, the WALs and the books are real. The calls and the clocks come from the seed, and the
spend is worked out here, from the test price.
"""

import asyncio
import json
import random
from collections import Counter
from itertools import count

import msgspec

from meterbook.core.budgets.policy import OrgSpend, Report
from meterbook.core.errors import Unavailable
from meterbook.core.scope import SERVICE
from meterbook.ingest.collector.ingest import ingest
from meterbook.ops.proxies.answering import answer_report
from meterbook.ops.proxies.policy import policy_for
from meterbook.protocols.registry import route_of
from meterbook.protocols.request import RequestFields
from meterbook.proxy.admission.following import Follower
from meterbook.proxy.admission.gate import Ticket
from meterbook.proxy.admission.rate_limits import Paces
from meterbook.proxy.config import Config, Key, Upstream
from meterbook.proxy.labelling import Labels
from meterbook.proxy.metering import event_before
from meterbook.proxy.outbox.limits import Limits
from meterbook.proxy.outbox.outbox import Outbox
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Caller, Routing
from meterbook.proxy.workers import open_shared

DAY_MS = 86_400_000
OUTPUT_MAX = 2_000
# 1,000 input tokens at 2 micros, and the output at 10.
CALL_MICROS_MAX = 2_000 + OUTPUT_MAX * 10
PATH = "/v1/chat/completions"
TARGET = Routing(Config(upstreams=[Upstream("u", "openai", "http://127.0.0.1:1")])).targets["u"]


class SimulatedProxy:
    def __init__(self, world, folder, skew_ms):
        self.world, self.folder, self.skew_ms = world, folder, skew_ms
        self.start()

    def start(self):
        self.outbox = Outbox(self.folder, self.world.collect, Limits(), sender="proxy")
        self.follower = Follower(self.folder, self.outbox, Paces(open_shared()), self.clock)
        self.gate, self.waiting, self.under_way = self.follower.gate, {}, []

    def clock(self):
        return self.world.books.now_ms + self.skew_ms

    def kill(self):
        """The calls under way are lost, and the stream's numbers are not saved."""
        for task in self.waiting:
            task.cancel()
        self.outbox._wal.close()
        self.start()

    def limit_of(self, account):
        budgets = self.gate.rules.policy.orgs["default"].budgets
        return {"org": budgets["org"].limit_micros, account: budgets["each"].limit_micros}


class BudgetSimulation:
    def __init__(self, seed, books, folder):
        self.rng, self.books = random.Random(seed), books
        self.is_down, self.numbers, self.seen = False, count(), Counter()
        # By day and by account, or "org". The second has the highest limit that each has had.
        self.spent, self.highest = Counter(), Counter()
        self.limits = {"org": 500_000, "each": 300_000}
        self.store_limits()
        self.proxies = [
            SimulatedProxy(self, folder / str(n), self.rng.randint(-3_000, 3_000))
            for n in range(seed % 4 + 1)
        ]

    def collect(self, events):
        self.check_up()
        return ingest(self.books.db, SERVICE, events, self.books.now_ms).errors

    async def policy(self, unless_version):
        self.check_up()
        policy = policy_for(self.books.db, SERVICE, unless_version)
        return policy and msgspec.json.encode(policy)

    async def spend(self, report):
        self.check_up()
        report = msgspec.json.decode(msgspec.json.encode(report), type=Report)
        books = self.books
        answer = answer_report(books.db, SERVICE, report, books.node.prepared_budgets, books.now_ms)
        if self.seen["steps"] and self.rng.random() < 0.05:
            raise Unavailable("the answer was lost")
        return msgspec.json.decode(msgspec.json.encode(answer), type=dict[str, OrgSpend] | None)

    def check_up(self):
        if self.is_down:
            raise Unavailable("the server is down")

    def store_limits(self):
        for name, more in ("org", {}), ("each", {"each": "account"}):
            body = {"period": "day", "action": "block", "limit_micros": self.limits[name]} | more
            self.books.put(f"/v1/budgets/{name}", **body)
            self.highest[name] = max(self.highest[name], self.limits[name])

    async def run(self, steps):
        await self.rounds(3)
        actions = {
            self.begin: 40,
            self.end: 30,
            self.upload: 8,
            self.rounds: 10,
            self.kill: 1,
            self.outage: 1,
            self.change_limit: 1,
            self.midnight: 0.4,
        }
        for _ in range(steps):
            self.seen["steps"] += 1
            await self.rng.choices(list(actions), list(actions.values()))[0]()
            await self.take_verdicts()
        await self.spend_the_rest()
        for proxy in self.proxies:
            proxy.outbox.close()

    async def begin(self, proxy=None, account=None):
        proxy, account = proxy or self.any_proxy(), account or self.rng.choice(["ana", "bo"])
        caller = Caller(Key(account, account_id=account), account, True)
        route, fields = route_of("POST", PATH, "openai"), RequestFields(model="m")
        info = RequestInfo(caller, route, PATH, Labels("", None, None, None), fields, True)
        body = json.dumps({"max_tokens": self.rng.randint(1, OUTPUT_MAX)}).encode()
        ticket = Ticket(proxy.gate, info, body, [TARGET])
        proxy.waiting[asyncio.create_task(proxy.gate.admit(ticket))] = ticket

    async def take_verdicts(self):
        for _ in range(4):
            await asyncio.sleep(0)
        for proxy in self.proxies:
            self.seen["waits"] += any(not task.done() for task in proxy.waiting)
            for task in [task for task in proxy.waiting if task.done()]:
                ticket, refusal = proxy.waiting.pop(task), task.result()
                if refusal is None:
                    proxy.under_way.append(ticket)
                    continue
                self.seen["refusals"] += 1
                limits = proxy.limit_of(ticket.info.caller.key.account_id)
                day = ticket.at_ms // DAY_MS
                assert refusal.status == 402, refusal
                assert any(self.spent[day, name] >= limit for name, limit in limits.items()), (
                    refusal,
                    self.spent,
                )

    async def end(self, proxy=None):
        proxy, rng = proxy or self.any_proxy(), self.rng
        if proxy.waiting and rng.random() < 0.1:  # a client leaves while its call waits
            task, ticket = proxy.waiting.popitem()
            task.cancel()
            await asyncio.wait([task])
            ticket.release()
        if not proxy.under_way:
            return
        ticket = proxy.under_way.pop(rng.randrange(len(proxy.under_way)))
        most, event_id = ticket.bounds.output_tokens, f"e{next(self.numbers)}"
        used = (rng.randint(1, 1_000), rng.choice([most, rng.randint(1, most)]))
        reports = rng.choices(
            [[("success", used)], [("error", (0, 0))], [("canceled", (1, 1)), ("canceled", used)]],
            [8, 1, 1],
        )[0]
        for revision, (status, tokens) in enumerate(reports):
            event = event_before(ticket.info, TARGET, ticket.at_ms)
            event.event_id = event.request_id = event_id
            event.revision, event.request_status = revision, status
            event.input_tokens, event.output_tokens = tokens
            proxy.follower.emit(event)
        assert proxy.outbox._write_queue()
        ticket.release()
        day, account = ticket.at_ms // DAY_MS, ticket.info.caller.key.account_id
        slack = CALL_MICROS_MAX * (1 if len(self.proxies) == 1 else 1 + len(self.proxies))
        for name, budget in ("org", "org"), (account, "each"):
            self.spent[day, name] += 2 * tokens[0] + 10 * tokens[1]
            assert self.spent[day, name] < self.highest[budget] + slack

    async def upload(self):
        self.any_proxy().outbox.uploader.step()
        if self.rng.random() < 0.5:
            self.books.project()

    async def rounds(self, times=1):
        for _ in range(times):
            self.books.now_ms += 400
            for proxy in self.rng.sample(self.proxies, len(self.proxies)):
                await proxy.follower.step(self)
                await self.take_verdicts()

    async def kill(self):
        self.any_proxy().kill()

    async def outage(self):
        self.is_down = not self.is_down
        if not self.is_down:
            self.books.now_ms += self.rng.choice([0, 60_000])

    async def change_limit(self):
        self.limits[self.rng.choice(["org", "each"])] = self.rng.randint(200_000, 600_000)
        self.store_limits()

    async def midnight(self):
        """To a moment at which some proxies' clocks are past it."""
        self.books.now_ms += DAY_MS - (self.books.now_ms + 4_000) % DAY_MS + 3_000

    async def spend_the_rest(self):
        """One proxy alone can use all that is left, so no reservation and no share has leaked."""
        self.is_down, proxy = False, self.any_proxy()
        self.books.now_ms += 5_000
        await self.rounds(3)
        for _ in range(2_000):
            for each in self.proxies:
                while each.under_way:
                    await self.end(each)
                    await self.take_verdicts()
            if any(each.waiting for each in self.proxies):
                for each in self.proxies:
                    each.outbox.uploader.step()
                self.books.project()
                await self.rounds()
                continue
            refusals = self.seen["refusals"]
            await self.begin(proxy, "ana")
            await self.take_verdicts()
            if self.seen["refusals"] > refusals:
                break
        else:
            raise AssertionError("the budget could not be used up")
        for each in self.proxies:
            assert each.gate.spendings["default"]._held == {}
            each.outbox.uploader.step()
        self.books.project()
        assert self.books.amount() == sum(n for (_, who), n in self.spent.items() if who == "org")

    def any_proxy(self):
        return self.rng.choice(self.proxies)
