"""Makes up a history from a seed, tells it to the books and to the model, and compares them."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from meterbook.core.calendar import calendar_for
from meterbook.reports.rollups.kinds import ROLLUPS
from meterbook.reports.rollups.runner import Pages, advance
from meterbook.storage.log.sealing import seal_next
from tests.support.harness import ms, pick
from tests.system.model import GATEWAYS, SOURCES, Model
from tests.system.model_prices import NEW_SONNET_RATES_MS, PROVIDERS
from tests.system.model_usage import report_of

ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]
ORGS = ["default", "default", "default", "other"]
ACCOUNTS = ["ana", "bo", ""]
KEYS = ["k1", "k2", "k3", "personal:p", ""]
SONNET = "claude-sonnet-4-6"
OWN_MODELS = ["m1", "m2", "m3"]
MODELS = [*OWN_MODELS, "m4", SONNET, "gpt-5-mini", "gpt-5-mini-2025-08-07"]
DOUBTS = ["unknown_cache", "unknown_cache_writes", "unknown_cache_lifetime", "may_repeat"]
FILTERS = {
    "account": ACCOUNTS,
    "team": ["red", "blue", ""],
    "key": KEYS,
    "model": MODELS,
    "outcome": ["success", "failed", "canceled", "rejected"],
    "upstream": ["u1", "u2", ""],
    "seat": ["s1", "s2", ""],
    "tier": ["flex", "batch", ""],
    "protocol": ["openai", "anthropic"],
    "plan": ["api", "subscription"],
    "source": list(SOURCES),
    "session": ["run 1", "run 2", ""],
    "tag.customer": ["acme", '"x",', ""],
}
HOUR = 3_600_000
# The clocks of New York change a day and seven hours in, and Sonnet's rates six days in.
BEGINNING = ms("2026-03-07T00:00:00Z")
END = BEGINNING + 168 * HOUR
# Some calls are so much earlier, in February, which can be closed.
EARLIER = 9 * 24 * HOUR
WHOLE = (BEGINNING - EARLIER - 24 * HOUR, END + 400 * HOUR)
BUDGETS = {
    "people": {"period": "total", "each": "account"},
    "teams": {"period": "total", "each": "team"},
    "week": {"period": "week", "where": {"protocol": ["openai"], "plan": FILTERS["plan"]}},
}


def rfc3339(instant_ms):
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=instant_ms)).isoformat()


def span(start_ms, end_ms):
    return {"start": rfc3339(start_ms), "end": rfc3339(end_ms)}


class History:
    def __init__(self, rng, open_with):
        self.rng = rng
        policy = rng.choice(["trust", "trust", "review"])
        self.books = open_with(timezone=rng.choice(ZONES), unknown_keys=policy)
        self.model = Model(unknown_keys=policy)
        self.books.now_ms = WHOLE[0]
        self.issued = [self.issue(names_accounts) for names_accounts in (False, True)]
        for name, budget in BUDGETS.items():
            self.books.put(f"/v1/budgets/{name}", action="block", limit_micros=10**9, **budget)
        self.books.now_ms, self.ahead_ms = END, 0
        self.sent, self.posted, self.in_flight, self.imports = [], [], [], []
        self.steps = {
            self.send: 15,
            self.send_alike: 4,
            self.add_price: 3,
            self.set_terms: 1.2,
            self.set_markup: 2,
            self.replace: 1,
            self.add_control: 2,
            self.assign: 3,
            self.revoke: 0.4,
            self.release: 1.2,
            self.run_ahead: 0.9,
            self.post_entry: 5,
            self.resolve: 2,
            self.rejudge: 1,
            self.price_again: 2,
            self.undo: 1.5,
            self.close: 0.5,
            self.move: 3,
            self.fold_some: 4,
            self.rebuild: 0.7,
            self.seal: 1,
            self.archive: 0.7,
        }
        self.add_price()
        self.set_terms()

    def step(self):
        self.books.now_ms += self.rng.randrange(2 * HOUR)
        self.rng.choices(list(self.steps), self.steps.values())[0]()

    def send(self):
        rng = self.rng
        self.in_flight += [self.event() for _ in range(rng.randint(1, 14))]
        if self.sent:
            self.in_flight += rng.choices(self.sent, k=rng.randrange(3))
        rng.shuffle(self.in_flight)
        size = rng.randint(1, len(self.in_flight))
        batch, self.in_flight = self.in_flight[:size], self.in_flight[size:]
        batch = [{name: v for name, v in event.items() if name != "import_id"} for event in batch]
        if rng.random() < 0.4:
            self.imports += [f"imp-{rng.getrandbits(48):012x}"]
            batch = [event | {"import_id": rng.choice(self.imports[-2:])} for event in batch]
        self.deliver(batch)
        self.sent += batch

    def send_alike(self):
        """A tool's report and another's, which may be of one call, with or without ids."""
        rng, client = self.rng, self.rng.choice(["claude-code", "codex"])
        at, name = rng.randrange(BEGINNING, END), f"a{rng.getrandbits(40):x}"
        own = {"org_id": rng.choice(ORGS), "request_status": "success", "event_time": at}
        own |= {"client": client, "session_id": name, "model": "m1", "account_id": "ana"}
        own |= {"input_tokens": rng.randrange(3_000, 10**5), "output_tokens": 7}
        sources = [rng.choice([client, "otel-logs"]), rng.choice(GATEWAYS)]
        if sources[0] == "otel-logs" and rng.random() < 0.3:
            sources[1] = client
        told, other = (
            own
            | {"source": source, "event_id": f"{name}-{source}"}
            | ({"response_id": name} if source in ("proxy", "litellm", "claude-code") else {})
            for source in sources
        )
        other |= self.some(0.7, session_id=rng.choice(["", f"other {name}"]), latency_ms=30_000)
        other |= self.some(0.15, model="m2", output_tokens=8)
        other |= self.some(0.2 * (other["session_id"] != name), client="gemini-cli")
        other["event_time"] += rng.choice([0, 10_000, 10_001, -40_000, -40_001, HOUR, HOUR + 1])
        for event in rng.sample([told, other], 2):
            self.deliver([event])

    def deliver(self, batch):
        receipt = self.books.collect(*batch)
        assert pick(receipt, "accepted duplicated") == self.model.send(batch, self.books.now_ms)
        self.books.project(self.rng.choice([1, 2, 5, 1_000]))

    def undo(self):
        listed = {item["id"] for item in self.books.all("/v1/imports")}
        if ids := [each for each in self.imports if each in listed]:
            path = f"/v1/imports/{(import_id := self.rng.choice(ids))}/undo"
            preview = self.books.post(path)["spend_delta_micros"]
            self.commit_in_pages(path, limit=4)
            assert preview == self.model.undo(import_id, self.books.now_ms)
            self.imports.remove(import_id)

    def close(self):
        org = self.rng.choice(ORGS)
        self.model.close(org, self.end_of_february())
        self.books.post("/v1/statement/close", org_id=org, month="2026-02")

    def move(self):
        """From a call's own moment, from any other, or from within February."""
        rng, org = self.rng, self.rng.choice(ORGS)
        account, team = rng.choice(["ana", "bo", "cy"]), rng.choice(FILTERS["team"])
        times = [
            rng.randrange(BEGINNING, END),
            BEGINNING - EARLIER + 24 * HOUR,
            BEGINNING + 48 * HOUR,
        ]
        since = rng.choice(times + [event["event_time"] for event in self.sent[-3:]])
        entries = [{"kind": "account", "id": account, "team": team}]
        self.books.post("/v1/directory", org_id=org, entries=entries, since=rfc3339(since))
        self.model.move(org, account, team, since)

    def end_of_february(self):
        return ms(datetime(2026, 3, 1, tzinfo=self.zone()).isoformat())

    def this_week(self):
        now = datetime.fromtimestamp(self.books.now_ms // 1_000, self.zone())
        monday = now.replace(hour=0, minute=0, second=0) - timedelta(days=now.weekday())
        return ms(monday.isoformat()), ms((monday + timedelta(days=7)).isoformat())

    def zone(self):
        return ZoneInfo(self.books.diagnostics()["meta"]["timezone"])

    def event(self):
        rng, known = self.rng, self.sent + self.in_flight
        event = self.origin() | self.report()
        if report_of(event).quality in ("unmeasured", "partial") and rng.random() < 0.6:
            event |= {"hold_micros": rng.randint(1, 9_000)} | self.some(0.8, source="proxy")
        if rng.random() < 0.25:
            known = [each for each in known if "hold_micros" in each]
        if known and rng.random() < 0.25:  # perhaps another witness of an earlier call
            other = rng.choice([each for each in known if "response_id" in each] or known)
            event |= {"org_id": other["org_id"], "response_id": other.get("response_id", "late")}
            event["event_time"] = other["event_time"] + rng.randrange(-70 * 60_000, 70 * 60_000)
            event.pop("occurred_at", None)
        elif known and rng.random() < 0.55:
            other = rng.choice(known)
            if rng.random() < 0.5:
                event |= {name: other[name] for name in ("org_id", "event_id")}
                event["revision"] = rng.randrange(4)
            else:
                same = ("org_id", "account_id", "virtual_key_id", "request_id")
                event |= {name: other[name] for name in same}
                apart = rng.choice([0, 1, 500, -500, HOUR, HOUR + 1, -HOUR, -HOUR - 1])
                event["event_time"] = other["event_time"] + apart
                event.pop("occurred_at", None)
        return event

    def origin(self):
        rng = self.rng
        at = rng.choice([rng.randrange(BEGINNING, END), rng.randrange(BEGINNING, END, HOUR // 2)])
        at -= EARLIER * (rng.random() < 0.15)
        org, key = rng.choice(ORGS), rng.choice(KEYS * 6 + ["__canary__"])
        model, provider = rng.choice([*MODELS, SONNET]), rng.choice(["p1", "p2", *PROVIDERS])
        prefix = "" if provider == "anthropic" else "openai/"
        if model == SONNET and rng.random() < 0.3:
            at = NEW_SONNET_RATES_MS - rng.randrange(2)
        if org == "default" and rng.random() < 0.3:
            key = rng.choice(self.issued)
            if rng.random() < 0.15:  # so that it can be after the key's end
                at = self.books.now_ms - self.ahead_ms
        event = {
            "source": rng.choice(SOURCES),
            "session_id": rng.choice(FILTERS["session"]),
            "tags": self.some(0.5, customer=rng.choice(FILTERS["tag.customer"])),
            "event_id": f"e{rng.getrandbits(40):x}",
            "org_id": org,
            "event_time": at,
            "request_id": rng.choice(["", "r1", f"r{rng.getrandbits(30)}"]),
            "account_id": rng.choice(ACCOUNTS),
            "virtual_key_id": key,
            "model": model,
            "provider_code": provider,
            "service_tier": rng.choice(FILTERS["tier"]),
            "protocol_type": rng.choice(FILTERS["protocol"]),
            "request_path": rng.choice(["/v1/messages"] * 4 + ["/v1/models"]),
            "subscription": rng.random() < 0.2,
            "generate": rng.random() < 0.9,
        }
        return (
            event
            | self.some(occurred_at=at - 7_000, response_id=f"m{rng.getrandbits(30)}")
            | self.some(0.2, requested_model=rng.choice(["m1", SONNET, f"{prefix}gpt-5-mini"]))
            | self.some(0.15, price_context={"doubt": rng.choice(DOUBTS)})
            | self.owner()
        )

    def owner(self):
        choose = self.rng.choice
        return self.some(
            seat_id=choose(["s1", "s2"]),
            credential_id=choose(["u1", "u1", "u2"]),
            binding_id=choose(["b1", "b1", "b2"]),
            virtual_key_revision=choose(["1", "2"]),
        )

    def report(self):
        rng = self.rng
        statuses = ["success"] * 5 + ["error", "cancelled", "rejected", "odd"]
        event = {"request_status": rng.choice(statuses)}
        event |= self.some(0.7, ttft_ms=rng.randrange(900), latency_ms=rng.randrange(9_000))
        event |= self.some(0.15, http_status_code=rng.choice([200, 429, 499, 500]))
        if rng.random() < 0.25:
            return event
        event |= {"input_tokens": rng.randrange(3_000), "output_tokens": rng.randrange(500)}
        event |= self.some(0.2, input_tokens=rng.choice([199_500, 200_000, 200_001]))
        event |= self.some(
            cache_read_input_tokens=rng.randrange(1_500),
            cache_creation_input_tokens=rng.randrange(400),
            reasoning_tokens=rng.randrange(100),
        )
        units = self.some(
            0.5,
            output_audio_tokens=rng.randrange(300),
            images=rng.randrange(3),
            input_audio_seconds=rng.choice([0.25, "1.5", 7, 7, -1]),
        )
        event |= self.some(0.25, units=units)
        return event | self.some(
            0.1,
            cache_creation_1h_input_tokens=rng.randrange(200),
            total_tokens=event["input_tokens"] + event["output_tokens"],
            input_includes_cache=rng.random() < 0.5,
            request_count=rng.randint(1, 4),
            web_search_requests=rng.randrange(3),
            usage_quality=rng.choice(["partial", "inconsistent"]),
            billable_amount=f"0.{rng.randrange(10**7):08}",
            currency=rng.choice(["USD", "EUR"]),
        )

    def some(self, chance=0.35, **fields):
        return {name: value for name, value in fields.items() if self.rng.random() < chance}

    def rates(self):
        def rate():
            return f"{self.rng.randrange(12)}.{self.rng.choice(['0', '5', '25', '333'])}"

        optional = self.some(0.5, cache_read=rate(), cache_write=rate(), cache_write_1h=rate())
        units = self.some(
            0.6, output_audio_tokens=rate(), images="0.004", input_audio_seconds="0.0001"
        )
        return {"input": rate(), "output": rate(), "units": units} | optional

    def add_price(self):
        rng = self.rng
        since = rng.choice([WHOLE[0], WHOLE[0], rng.randrange(BEGINNING, END)])
        price = {
            "model": rng.choice([*OWN_MODELS * 2, "gpt-5-mini"]),
            "effective_from": since,
        } | self.rates()
        price |= self.some(
            0.25,
            provider="p1",
            org_id=rng.choice(ORGS),
            tier="flex",
            multiplier=rng.choice(["0.5", "1.15"]),
            web_search="10.0005",
            long_context=[{"above_input_tokens": 2_000} | self.rates()],
        )
        self.books.post("/v1/prices", prices=[price])
        self.model.add_prices([price])

    def set_terms(self):
        rng = self.rng
        factors = {provider: {"multiplier": rng.choice(["0.85", "1.3"])} for provider in PROVIDERS}
        terms = {"multiplier": rng.choice(["0.9", "1.1", "2.05"])} | self.some(
            0.7, providers=factors
        )
        self.books.put("/v1/prices/catalogue", **terms)
        self.model.prices.set_terms(terms)

    def set_markup(self):
        rng = self.rng
        where = self.some(account=["bo"], provider=["p1", "openai"], model=["m1", "gpt-5-mini"])
        markup = {
            "multiplier": rng.choice(["0", "0.85", "1", "1.125", "3"]),
            "effective_from": rng.choice([WHOLE[0], rng.randrange(BEGINNING, END)]),
            "where": where | self.some(team=FILTERS["team"][:1], **{"tag.customer": ["acme"]}),
        }
        org, markup_id = rng.choice(ORGS), rng.choice("abcd")
        self.books.put(f"/v1/markups/{markup_id}", org_id=org, **markup)
        self.model.set_markup(org, markup_id, markup)

    def replace(self):
        stored = [event for event in self.model.events.values() if "import_id" in event]
        for event in self.rng.sample(stored, min(3, len(stored))):
            org, event_id = pick(event, "org_id event_id")
            if (org, event_id) in self.model.executions:
                row = [event_id, event["event_time"], "", 0, 0, "", "", ""]
                taken = self.take_back(org_id=org, rows=[row])
                expected = self.model.take_back(org, event_id, self.books.now_ms)
                assert taken["spend_delta_micros"] == expected
                standing = self.books.all("/v1/imports")
                undone = {item["id"] for item in standing if item["state"] != "standing"}
                self.imports = [each for each in self.imports if each not in undone]
                self.imports += [f"imp-{self.rng.getrandbits(48):012x}"]
                self.deliver([event | {"import_id": self.imports[-1], "account_id": "bo"}])

    def take_back(self, **rows):
        return self.books.post("/v1/imports/replace", **rows, commit=True)

    def issue(self, names_accounts):
        key = self.books.post("/v1/keys", account_id="ana", names_accounts=names_accounts)["id"]
        self.model.issue("default", key, "ana", self.books.now_ms, names_accounts)
        return key

    def revoke(self):
        key = self.rng.choice(self.issued)
        self.books.delete(f"/v1/keys/{key}")
        self.model.revoke("default", key, self.books.now_ms)

    def assign(self):
        rng = self.rng
        used = [x for x in self.model.executions.values() if x.key and x.in_totals()]
        if used:
            x, account = rng.choice(used), rng.choice(["ana", "bo", "bo", "cy"])
            since = min(END - 1, rng.choice([x.time, x.time + 1, BEGINNING, BEGINNING - EARLIER]))
            body = {"org_id": x.org, "key": x.key, "account_id": account}
            body["effective_from"] = rfc3339(since)
            self.books.post("/v1/keys/assign", **body)
            self.commit_in_pages("/v1/keys/assign", **body, limit=rng.choice([4, 100]))
            self.model.assign(x.org, x.key, account, since, self.books.now_ms)

    def release(self):
        if held := sorted(self.model.holds("default", *WHOLE, {})):
            event_id = self.rng.choice(held)
            self.books.delete(f"/v1/holds/{event_id}")
            self.model.release("default", event_id)

    def run_ahead(self):
        """The clock is a day or two ahead for a while, then right, and then an admin sets back."""
        rng, books = self.rng, self.books
        now_ms, work = books.now_ms, [self.send, self.send, self.post_entry, self.assign]
        for days in range(1, rng.randint(2, 3)):
            self.ahead_ms = days * 24 * HOUR
            books.now_ms = now_ms + self.ahead_ms
            entry = {"entry_id": f"t{rng.getrandbits(30)}", "kind": "topup", "amount_micros": 9}
            self.enter(entry | {"org_id": rng.choice(ORGS), "account_id": "ana"})
            rng.choice(work)()
        books.now_ms, self.ahead_ms = now_ms, 0
        rng.choice(work)()
        if rng.random() < 0.3:
            books.archive(now_ms)
        preview = books.post("/v1/ledger/set-back")["spend_micros"]
        books.post("/v1/ledger/set-back", commit=True)
        assert preview == self.model.set_back(now_ms)

    def commit_in_pages(self, path, **body):
        pages = [self.books.post(path, **body, commit=True)]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(self.books.post(path, **body, commit=True, cursor=cursor))
        return pages

    def add_control(self):
        rng = self.rng
        since = rng.choice([WHOLE[0], WHOLE[0], rng.randrange(BEGINNING, END)])
        event = {
            "event_id": f"c{rng.getrandbits(30)}",
            "org_id": rng.choice(ORGS),
            "virtual_key_id": rng.choice(["k1", "k2", "personal:p"]),
            "change_type": rng.choice(["virtual_key_issued"] * 5 + ["virtual_key_revoked"]),
            "effective_from": since,
            "account_id": rng.choice(ACCOUNTS),
        }
        event |= self.owner() | self.some(0.2, effective_to=since + 40 * HOUR)
        self.books.control(event)
        self.model.add_control_events([event])

    def post_entry(self):
        rng = self.rng
        entry = {"entry_id": f"t{rng.getrandbits(30)}", "amount_micros": rng.randint(1, 4_000)}
        if self.sent and rng.random() < 0.7:
            event = rng.choice(self.sent)
            entry |= {"kind": "refund", "org_id": event["org_id"], "event_id": event["event_id"]}
        else:
            entry |= {"kind": rng.choice(["topup", "adjustment"]), "org_id": rng.choice(ORGS)}
            entry["account_id"] = rng.choice(ACCOUNTS)
            entry["amount_micros"] *= -1 if entry["kind"] == "adjustment" else 1
        if self.posted and rng.random() < 0.2:
            entry = rng.choice(self.posted) | self.some(0.5, amount_micros=7)
        self.enter(entry)

    def enter(self, entry):
        self.posted.append(entry)
        statuses = {"booked": 200, "repeated": 200, "conflict": 409, "unknown": 404}
        expected = statuses[self.model.post_entry(entry, self.books.now_ms)]
        assert self.books.request("POST", "/v1/ledger/entries", entry).status_code == expected

    def resolve(self):
        org = self.rng.choice(ORGS)
        listed = [item["event_id"] for item in self.books.all("/v1/reviews", org_id=org, limit=20)]
        assert sorted(listed) == self.model.open_reviews(org)
        for event_id in self.rng.sample(listed, min(3, len(listed))):
            to = self.rng.choice(["account", "org", "dismissed"])
            account = self.rng.choice(["ana", "bo"]) if to == "account" else None
            body = {"org_id": org, "event_id": event_id, "to": to, "account_id": account}
            self.books.post("/v1/reviews/resolve", **body)
            self.model.resolve(org, event_id, self.books.now_ms, to=to, account=account)

    def rejudge(self):
        org, key = self.rng.choice(ORGS), self.rng.choice(["k1", "k2"])
        self.books.post("/v1/reviews/rejudge", org_id=org, key=key)
        self.model.rejudge(org, key, self.books.now_ms)

    def price_again(self):
        org, within, how = (
            self.rng.choice(ORGS),
            self.range(),
            self.rng.choice(["settle", "reprice"]),
        )
        body = {"org_id": org, **span(*within)}
        preview = self.books.post(f"/v1/ledger/{how}", **body)["spend_delta_micros"]
        pages = self.commit_in_pages(f"/v1/ledger/{how}", **body, limit=15)
        booked = sum(page["spend_delta_micros"] for page in pages)
        assert preview == booked == getattr(self.model, how)(org, *within, self.books.now_ms)

    def fold_some(self):
        for rollup in ROLLUPS:
            for _ in range(self.rng.randrange(4)):
                advance(
                    self.books.db, rollup, self.books.now_ms, Pages(self.rng.choice([1, 7, 60]))
                )

    def rebuild(self):
        if self.rng.random() < 0.3:
            self.books.rebuild(zone=calendar_for(self.rng.choice(ZONES)))
        else:
            self.books.rebuild(
                self.rng.sample(ROLLUPS, 2), within=self.rng.choice([None, self.range()])
            )

    def seal(self):
        seal_next(self.books.db, self.books.diagnostics()["head_seq"] - self.rng.randrange(10))

    def archive(self):
        self.books.archive(self.rng.choice([END - 8 * HOUR, END, self.books.now_ms + 2 * HOUR]))

    def range(self, last_ms=END):
        if self.rng.random() < 0.3:
            return WHOLE
        step = self.rng.choice([1, HOUR // 2])
        return tuple(sorted(self.rng.randrange(BEGINNING, last_ms + HOUR, step) for _ in range(2)))

    def filters(self):
        names = self.rng.sample(sorted(FILTERS), self.rng.choice([0, 1, 1, 1, 2]))
        names += ["team"] * (self.rng.random() < 0.25)
        return {name: self.rng.sample(FILTERS[name], self.rng.randint(1, 2)) for name in names}

    def audit(self):
        books, model = self.books, self.model
        assert books.diagnostics()["conflicts"] == model.conflicts
        for org in sorted(set(ORGS)):
            assert books.balances(org_id=org) == model.balances(org)
            assert books.diagnostics(org_id=org)["held"] == model.held(org)
            self.audit_usage_views(org)
            self.audit_statements(org)
            self.audit_teams(org)
            self.audit_user(org, self.rng.choice(["ana", "bo"]), self.range())
        self.audit_budgets()
        for _ in range(5):
            org, filters = self.rng.choice(ORGS), self.filters()
            self.audit_money(org, self.range(), filters, "occurred")
            self.audit_money(org, self.range(books.now_ms + 48 * HOUR), filters, "booked")
            self.audit_requests(org, self.range(), filters)
            self.audit_latency(org, self.range(), filters)
            self.audit_summaries(org, self.range(), filters)

    def audit_budgets(self):
        under = {("people", name): (*WHOLE, {"account": [name]}) for name in (*ACCOUNTS, "cy")}
        under |= {("teams", name): (*WHOLE, {"team": [name]}) for name in FILTERS["team"]}
        under["week", None] = (*self.this_week(), BUDGETS["week"]["where"])
        expected = {name: self.model.budget("default", *scope) for name, scope in under.items()}
        found = {
            pick(budget, "id value"): pick(budget, "spent_micros held_micros")
            for budget in self.books.all("/v1/budgets")
            if budget["spent_micros"] or budget["held_micros"]
        }
        assert dict.fromkeys(under, (0, 0)) | found == expected
        holds = {
            hold for each in under.values() for hold in self.model.holds("default", *each).items()
        }
        listed = [pick(hold, "id held_micros") for hold in self.books.all("/v1/holds", limit=7)]
        assert sorted(listed) == sorted(holds)

    def audit_statements(self, org):
        """Each micro is on one statement, and each month opens where the one before it closed."""
        found, balance = [], 0
        for month in ("2026-02", "2026-03"):
            lines = self.books.get("/v1/statement", org_id=org, month=month, basis="occurred")[
                "lines"
            ]
            found.append(Counter())
            for line in (line for line in lines if line["kind"] in ("usage", "other_month")):
                found[-1][line["group"]] += line["spend_micros"]
            whole = {
                line["kind"]: line["balance_micros"] for line in lines if line["group"] is None
            }
            assert whole["opening_balance"] == balance
            balance = whole["closing_balance"]
        assert tuple(found) == self.model.statements(org, self.end_of_february())
        assert balance == sum(self.model.balances(org).values())

    def audit_teams(self, org):
        """Each team opens where it closed, and closes with the balances of those who are in it."""

        def of_kinds(month, kinds, figure):
            found = Counter()
            for line in self.books.get("/v1/statement", org_id=org, month=month, by="team")[
                "lines"
            ]:
                if line["kind"] in kinds and line["group"] is not None:
                    found[line["group"]] += line[figure]
            return found

        spent = of_kinds("2026-03", ("usage", "other_month"), "spend_micros")
        assert spent == self.model.spend_of_teams(org, self.end_of_february())
        opening = of_kinds("2026-03", ["opening_balance"], "balance_micros")
        assert opening == of_kinds("2026-02", ["closing_balance"], "balance_micros")
        closing = Counter()
        for account, micros in self.model.balances(org).items():
            closing[self.model.team_at(org, account, WHOLE[1])] += micros
        assert closing == of_kinds("2026-03", ["closing_balance"], "balance_micros")

    def audit_latency(self, org, within, filters):
        zone = self.rng.choice(ZONES)
        asked = {
            "org_id": org,
            **span(*within),
            **filters,
            "by": "model",
            "grain": "day",
            "tz": zone,
        }
        answer = self.books.get("/v1/stats/latency", **asked)
        samples = self.model.latency_samples(org, *within, filters)
        assert sorted(pick(p, "event_id ttft_ms latency_ms") for p in answer["points"]) == sorted(
            samples
        )
        assert sum(bucket["samples"] for bucket in answer["series"]) == len(samples)
        for row in [answer, *answer["rows"]]:
            of_model = {"model": [row["id"]]} if "id" in row else {}
            own = self.model.latency_samples(org, *within, filters | of_model)
            assert row["samples"] == len(own)
            for place, timing in ((1, "ttft_ms"), (2, "latency_ms")) if own else ():
                ordered = sorted(sample[place] for sample in own)
                assert row[timing]["max"] == ordered[-1]
                for percent in (50, 95, 99):
                    exact = ordered[(len(own) * percent + 99) // 100 - 1]
                    assert abs(row[timing][f"p{percent}"] - exact) <= exact / 100

    def audit_summaries(self, org, within, filters):
        def expected(**narrower):
            return self.model.totals(org, *within, filters | narrower)

        asked = {"org_id": org, **span(*within), **filters}
        activity = self.books.get("/v1/stats/activity", **asked)["totals"]
        assert activity.items() >= expected().items()
        health = self.books.get("/v1/stats/health", **asked)["totals"]
        names = "requests success failed canceled rejected executions"
        assert pick(health, names) == pick(expected(), names)
        failed = (
            "failed" in filters.get("outcome", ["failed"])
            and expected(outcome=["failed"])["executions"]
        )
        assert health["failed_executions"] == sum(health["error_classes"].values()) == failed
        by = self.rng.choice(["account", "key", "model", "upstream"])
        rows = self.books.get("/v1/stats/rankings", **asked, by=by)["rows"]
        assert sum(row["requests"] for row in rows) == expected()["requests"]
        for row in rows:
            assert row.items() >= expected(**{by: [row["id"]]}).items()

    def audit_money(self, org, within, filters, basis):
        asked = {"org_id": org, "basis": basis, **span(*within), **filters}
        grain, zone = self.rng.choice(["hour", "day"]), self.rng.choice(ZONES)
        answer = self.books.get("/v1/stats/overview", **asked, grain=grain, tz=zone)
        answer["totals"].pop("rpm", None)
        assert answer["totals"] == self.model.totals(org, *within, filters, basis)
        edges = [ms(bucket.pop("start")) for bucket in answer["series"]] + [within[1]]
        used = [n for n, bucket in enumerate(answer["series"]) if any(bucket.values())]
        for n in self.rng.sample(used, min(4, len(used))):
            part = (max(edges[n], within[0]), edges[n + 1])
            assert answer["series"][n] == self.model.totals(org, *part, filters, basis)

        by = self.rng.choice(sorted(FILTERS.keys() - filters.keys()))
        for row in self.books.get("/v1/stats/analysis", **asked, by=by)["rows"]:
            narrowed = filters | {by: [row.pop(by)]}
            assert row == self.model.totals(org, *within, narrowed, basis)

        names = "kind account_id event_id spend_delta_micros balance_delta_micros"
        listed = Counter(
            (
                *pick(entry, names),
                ms(entry["occurred_at"]),
                ms(entry["booked_at"]),
                entry["cost_micros"],
            )
            for entry in self.books.entries(**asked, limit=40)
        )
        assert listed == Counter(self.model.entries(org, *within, filters, basis))

    def audit_requests(self, org, within, filters):
        listed = [
            (
                ms(item["occurred_at"]),
                *pick(item, "request_id outcome amount_micros"),
                sorted(execution["event_id"] for execution in item["executions"]),
            )
            for item in self.books.requests(org_id=org, **span(*within), **filters, limit=30)
        ]
        assert [item[0] for item in listed] == sorted((item[0] for item in listed), reverse=True)
        assert sorted(listed) == sorted(self.model.requests(org, *within, filters))

    def audit_user(self, org, account, within):
        user = self.books.as_("user", org, account_id=account)
        totals = user.totals(**span(*within))
        expected = self.model.user_totals(org, account, *within, {})
        assert {name: totals[name] for name in expected} == expected
        listed = [
            (ms(item["occurred_at"]), *pick(item, "request_id outcome amount_micros accounting"))
            for item in user.requests(**span(*within))
        ]
        assert sorted(listed) == sorted(self.model.user_requests(org, account, *within))

    def audit_usage_views(self, org):
        asked = {"org_id": org, "start_date": "2026-02-01", "end_date": "2026-03-31"}
        views = {
            "ranking": ("normal", ("account", "seat"), "account_id seat_id"),
            "by-protocol/total": ("org_billing", ("protocol",), "protocol_type"),
        }
        for view, (scope, by, keys) in views.items():
            rows = self.books.get(f"/v1/usage/master/{view}", **asked)
            found = {pick(row, keys): pick(row, "total_tokens request_count") for row in rows}
            expected = self.model.usage_rows(org, *WHOLE, scope=scope, by=by)
            assert found == expected
