"""Up to four proxies spend from the same budgets, through cancels, errors, kills and outages.

As in real traffic, most calls reserve tens of times what they come to, and they come in bursts
that begin and end between two rounds.

The gates, the WALs and the books are real. The calls and the clocks come from the seed, and the
spend is worked out here, from the test price.
"""

import asyncio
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
from meterbook.protocols.bounds import Bounds
from meterbook.protocols.request import RequestFields
from meterbook.proxy.admission.following import Follower
from meterbook.proxy.admission.gate import Ticket
from meterbook.proxy.admission.rate_limits import RateLimits
from meterbook.proxy.callers import Caller
from meterbook.proxy.config import Config, Key, Upstream
from meterbook.proxy.labelling import Labels
from meterbook.proxy.metering import event_before
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Routing
from meterbook.proxy.workers import open_shared
from meterbook.transport.outbox.event_queue import Limits
from meterbook.transport.outbox.outbox import Outbox

DAY_MS = 86_400_000
# A call's output, at 10 micros a token. Its input is up to 100 tokens at 2, reserved at 4.
OUTPUT_MAX = 500
CALL_MICROS_MAX = 200 + OUTPUT_MAX * 10
PATH = "/v1/chat/completions"
TARGET = Routing(Config(upstreams=[Upstream("u", "openai", "http://127.0.0.1:1")])).targets["u"]
ADDRESS = TARGET.address_of("POST", PATH)


class SimulatedProxy:
    def __init__(self, world, folder, skew_ms):
        self.world, self.folder, self.skew_ms = world, folder, skew_ms
        self.start()

    def start(self):
        self.outbox = Outbox(self.folder, self.world.collect, Limits(), sender="proxy")
        self.follower = Follower(self.folder, self.outbox, RateLimits(open_shared()), self.clock)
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
        # By day and by account, or "org". The last has the highest limit that each has had.
        self.spent, self.held, self.highest = Counter(), Counter(), Counter()
        self.limits = {"org": 300_000, "each": 200_000}
        # The holds that stand, each with the event that reported it.
        self.holds = []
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
        self.steps = steps
        await self.rounds(3)
        actions = {
            self.begin: 40,
            self.end: 30,
            self.burst: 3,
            self.measure: 3,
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
        caller = Caller(Key(account, account_id=account), account, account, account, True)
        info = RequestInfo(caller, ADDRESS, ADDRESS.route, Labels(), RequestFields(model="m"))
        limit = self.rng.choice([self.rng.randint(1, OUTPUT_MAX), 4_000, 4_000, 40_000])
        ticket = Ticket(proxy.gate, info, [Bounds("", 100, 100, limit)], [TARGET])
        proxy.waiting[asyncio.create_task(proxy.gate.admit(ticket))] = ticket

    async def burst(self):
        """Each proxy serves all that it will, with no word from the server."""
        for proxy in self.proxies:
            for _ in range(self.rng.choice([0, 10, 40])):
                await self.begin(proxy, "ana")
                await self.take_verdicts()
                if len(proxy.waiting) > 3 or self.rng.random() < 0.7:
                    await self.end(proxy)
                if len(proxy.waiting) > 6:
                    break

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
                # A hold that has been measured counts until the proxy has heard of that.
                taken = {name: self.spent[day, name] + self.held[day, name] for name in limits}
                assert any(taken[name] >= limit for name, limit in limits.items()), (refusal, taken)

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
        most, event_id = ticket.bounds[0].output_tokens, f"e{next(self.numbers)}"
        used = (
            rng.randint(1, 100),
            min(most, rng.choice([OUTPUT_MAX, rng.randint(1, OUTPUT_MAX)])),
        )
        reports = rng.choices(
            [[("success", used)], [("error", (0, 0))], [("canceled", (1, 1)), ("canceled", used)]],
            [8, 1, 1],
        )[0]
        is_held = most <= 4_000 and self.seen["steps"] < self.steps and rng.random() < 0.03
        for revision, (status, tokens) in enumerate([("success", (0, 0))] if is_held else reports):
            event = event_before(ticket.info, TARGET, ticket.at_ms)
            event.event_id = event.request_id = f"background-{event_id}" if is_held else event_id
            event.revision, event.request_status = revision, status
            event.input_tokens, event.output_tokens = tokens
            event.hold_micros = 400 + 10 * most if is_held else None
            proxy.follower.emit(event)
        assert proxy.outbox._write_queue()
        ticket.release()
        day, account = ticket.at_ms // DAY_MS, ticket.info.caller.key.account_id
        if is_held:
            self.holds.append((event, used))
            self.seen["holds"] += 1
        for name, budget in ("org", "org"), (account, "each"):
            # The provider bills a call whether or not it tells the usage.
            micros = 2 * used[0] + 10 * used[1] if is_held else 2 * tokens[0] + 10 * tokens[1]
            self.spent[day, name] += micros
            self.held[day, name] += event.hold_micros - micros if is_held else 0
            slack = CALL_MICROS_MAX * len(self.proxies)
            assert self.spent[day, name] < self.highest[budget] + slack

    async def measure(self):
        """Any proxy may be the one to fetch the result of a call that is held."""
        if self.holds:
            (event, (inputs, outputs)), proxy = self.holds.pop(), self.any_proxy()
            for name in ("org", event.account_id):
                self.held[event.event_time // DAY_MS, name] += 2 * inputs + 10 * outputs
            usage = {"input_tokens": inputs, "output_tokens": outputs, "hold_micros": None}
            proxy.follower.emit(msgspec.structs.replace(event, revision=2, **usage))
            assert proxy.outbox._write_queue()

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
        self.limits[self.rng.choice(["org", "each"])] = self.rng.randint(150_000, 400_000)
        self.store_limits()

    async def midnight(self):
        """To a moment at which some proxies' clocks are past it."""
        self.books.now_ms += DAY_MS - (self.books.now_ms + 4_000) % DAY_MS + 3_000

    async def spend_the_rest(self):
        """One proxy alone can use all that is left, so no reservation and no share has leaked."""
        self.is_down, proxy = False, self.any_proxy()
        self.books.now_ms += 5_000
        while self.holds:
            await self.measure()
        for each in self.proxies:
            each.outbox.uploader.step()
        self.books.project()
        await self.rounds(3)
        await self.take_verdicts()
        self.held.clear()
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
            assert each.gate.spendings["default"]._reservations == set()
            each.outbox.uploader.step()
        self.books.project()
        assert {each["held_micros"] for each in self.books.all("/v1/budgets")} == {0}
        assert self.books.amount() == sum(n for (_, who), n in self.spent.items() if who == "org")

    def any_proxy(self):
        return self.rng.choice(self.proxies)
