"""A deliberately naive model of the books: the oracle of the property test.

It shares no code with the product. It keeps plain lists and works every answer out from them on
demand, by the rules of the manual. Times are epoch milliseconds, and events are valid wire-format
dicts.
"""

from collections import Counter, namedtuple
from fractions import Fraction

from tests.system.model_prices import Prices, cost, undated
from tests.system.model_usage import OUTCOMES, report_of, text, units_of

HOUR_MS = 3_600_000
CANARY = "__canary__"
ASSIGNED, REVOKED = "assigned", "virtual_key_revoked"
FREE_PATHS = ("/v1/models", "/v1/messages/count_tokens", "/v1/files")
LOCAL_KEYS = ("personal:", "oauth:", "app:", "probe:")
QUALITIES = ("measured", "partial", "unmeasured", "inconsistent")
SPEND_KINDS = ("charge", "late_settlement", "correction", "refund")
GATEWAYS, TOOLS = ("proxy", "cliproxyapi", "litellm"), ("claude-code", "codex", "otel-logs")
SOURCES = (*GATEWAYS, "api", "my-app", "my-gateway", "table", *TOOLS)
BUCKETS = ("input", "cache_read", "cache_write", "output")

Request = namedtuple("Request", "org account key request_id time members may_be_joined")
Entry = namedtuple("Entry", "org kind account execution spend balance occurred booked cost")


def matches(dimensions, filters):
    return all(dimensions[name] in values for name, values in filters.items())


def deciding(executions):
    return max(executions, key=lambda x: (x.report.outcome == "success", x.time, x.event_id))


def weight(executions):
    return max(x.report.calls for x in executions)


def calls_among(executions):
    """Each call is a list of witnesses, and each witness a list of executions, the latest first."""
    witnesses = []
    for x in sorted(executions, key=lambda x: (x.time, x.event_id), reverse=True):
        same = [w for w in witnesses if text(x.first, "request_id") and w[0].reply() == x.reply()]
        if same and same[-1][0].time - x.time <= HOUR_MS:
            same[-1].append(x)
        else:
            witnesses.append([x])
    calls = []
    for source in SOURCES:
        own, free = [w for w in witnesses if w[0].source == source], list(calls)
        while pairs := [
            (c, w) for c in free for w in own if abs(c[0][0].time - w[0].time) <= HOUR_MS
        ]:
            call, witness = min(pairs, key=lambda p: abs(p[0][0][0].time - p[1][0].time))
            free.remove(call)
            own.remove(witness)
            call.append(witness)
        calls += [[witness] for witness in own]
    return calls


def tells_of(told, other):
    """Whether a coding tool's report is of the other's call, as far as can be told with no id."""
    same_client = text(told.first, "client") == text(other.first, "client") != ""
    is_log = told.source in TOOLS[:2] and other.source != "otel-logs" and same_client
    if not (is_log or told.source == "otel-logs") or told.source == other.source:
        return False
    session, others_session = (text(x.first, "session_id") for x in (told, other))
    if session and session == others_session:
        counts = [(sum(x.report[:3]), x.report.output) for x in (told, other)]
        return counts[0] == counts[1] and abs(told.time - other.time) <= HOUR_MS
    ended = max(other.time, other.occurred() + other.timings[1])
    return (
        (not others_session or other.source in GATEWAYS[1:])
        and same_client
        and (told.model, told.report[:4]) == (other.model, other.report[:4])
        and other.occurred() - 10_000 <= told.time <= ended + 10_000
    )


def nearness(witness):
    qualities = [x.report.quality for x in witness if not x.rejected()]
    is_final = "partial" not in qualities and any(q != "unmeasured" for q in qualities)
    has_amount, lacks_a_price = (
        any(x.is_priced() for x in witness),
        any(x.unpriced for x in witness),
    )
    return not has_amount, not is_final, lacks_a_price, SOURCES.index(witness[0].source)


def hand_over(givers, heirs):
    """A call's refunds fill the passes that count, and its decision goes to those with none."""
    left = sum(x.refunded for x in givers) + sum(max(0, x.refunded - x.settled) for x in heirs)
    for x in givers:
        x.refunded = 0
    for x in heirs:
        kept = min(x.refunded, x.settled)
        x.refunded = min(x.settled, kept + left)
        left -= x.refunded - kept
    heirs[0].refunded += left
    for giver in (x for x in givers if x.decided):
        for x in (x for x in heirs if not x.decided):
            x.decide(None if giver.dismissed else giver.account())


def request_quality(executions):
    qualities = {x.quality() for x in executions}
    if "inconsistent" in qualities:
        return "inconsistent"
    return qualities.pop() if len(qualities) == 1 else "partial"


class Execution:
    def __init__(self, event, team_at):
        self.team_at = team_at
        self.first = event  # fixes all that a revision does not replace
        self.org, self.event_id, self.time = event["org_id"], event["event_id"], event["event_time"]
        self.key = text(event, "virtual_key_id")
        self.model, self.tier = text(event, "model"), text(event, "service_tier")
        self.revision = self.report = self.timings = None
        self.had_usage = self.in_review = self.dismissed = self.unpriced = False
        self.owner = self.seat = self.upstream = self.billing = self.user_scope = ""
        self.approximate = self.has_bad_units = self.decided = self.released = False
        self.settled = self.refunded = self.worst_case = 0
        self.exact_cost, self.markup, self.way, self.sale, self.doubt = 0, 1, "", None, ""
        self.price = self.request = self.sample = None
        self.source, self.response, self.aside = event.get("source", "api"), "", ""
        self.labels = self.own_labels()

    def own_labels(self):
        return {
            "project": text(self.first, "project") or text(self.first, "app_slug"),
            "session": text(self.first, "session_id"),
            "tag.customer": self.first.get("tags", {}).get("customer", ""),
        }

    def reply(self):
        return self.source, text(self.first, "account_id"), self.key, self.first.get("request_id")

    def ignored(self):
        """Canary or non-generation."""
        free = self.report.quality == "unmeasured" and self.first.get("request_path") in FREE_PATHS
        return free or CANARY in (self.key, self.org)

    def in_totals(self):
        return not (
            self.ignored() or self.aside or self.dismissed or self.billing == "hold_for_review"
        )

    def open_review(self):
        return self.in_review and not (self.ignored() or self.aside)

    def rejected(self):
        return self.report.outcome == "rejected"

    def quality(self):
        return "measured" if self.rejected() else self.report.quality

    def pending(self):
        refused = self.report.outcome == "failed" and self.http_status >= 400
        return (
            self.unpriced
            or self.quality() == "partial"
            or (self.quality() == "unmeasured" and not refused)
        )

    def account(self):
        return self.owner if self.billing == "org_and_user" else ""

    def net(self):
        return max(0, self.settled - self.refunded) if self.in_totals() else 0

    def cost(self):
        return round(self.exact_cost) if self.in_totals() else 0

    def state(self):
        return self.account(), self.net(), self.cost()

    def is_priced(self):
        return self.way in ("reported", "rates")

    def occurred(self):
        return self.first.get("occurred_at") or self.time

    def decide(self, account):
        """None dismisses it, and an empty name is the org's."""
        self.in_review, self.decided, self.dismissed = False, True, account is None
        if account:
            self.owner, self.billing, self.user_scope = account, "org_and_user", "normal"
        elif account == "":
            self.billing, self.user_scope = "org_only", "excluded"

    def hold(self):
        stands = self.source == "proxy" and self.in_totals() and not self.released
        return self.worst_case if stands else 0

    def tokens(self, *parts):
        return 0 if self.rejected() else sum(getattr(self.report, part) for part in parts)

    def dimensions(self):
        return {
            "account": self.account(),
            "team": self.team_at(self.org, self.account(), self.request.time),
            "seat": self.seat,
            "key": self.key,
            "model": self.model,
            "alias": text(self.first, "requested_model"),
            **self.labels,
            "source": self.source,
            "plan": "subscription" if self.first.get("subscription") else "api",
            "provider": text(self.first, "provider_code"),
            "upstream": self.upstream,
            "protocol": text(self.first, "protocol_type"),
            "tier": self.tier,
            "endpoint": text(self.first, "request_path"),
            "outcome": self.report.outcome,
        }


class Model:
    def __init__(self, unknown_keys="trust", currency="USD"):
        self.unknown_keys, self.currency = unknown_keys, currency
        self.conflicting = Counter()  # by (org, event id, revision)
        self.events, self.holders = {}, {}  # the first copies; the imports that hold them
        self.closed = {}
        self.moves = []  # (org, account, team, since)
        self.copies = {}  # (org, event id, revision) -> the first copy's report
        self.executions = {}  # (org, event id) -> execution, in the order first stored
        self.controls = {}  # (org, event id) -> control event, in the order stored
        self.posted = {}  # (org, entry id) -> what an admin posted
        self.markups = {}  # (org, id) -> markup
        self.wills = []  # undone executions that have a refund or a decision to hand on
        self.naming = set()  # the issued keys whose calls name the account to bill
        self.prices, self.opened, self.ledger, self.booked_ms = Prices(), [], [], 0

    @property
    def conflicts(self):
        return self.conflicting.total()

    # Commands

    def send(self, events, now_ms):
        accepted = 0
        for event in events:
            revision, report = event.get("revision") or 0, report_of(event)
            identity = (event["org_id"], event["event_id"], revision)
            if identity in self.copies:
                self.conflicting[identity] += report != self.copies[identity]
                if report == self.copies[identity]:
                    self.holders[identity].add(event.get("import_id"))
            else:
                self.events[identity], self.holders[identity] = event, {event.get("import_id")}
                accepted += 1
                self.copies[identity] = report
                self._project(dict(event), revision, now_ms)
        return accepted, len(events) - accepted

    def undo(self, import_id, now_ms):
        """Return the change in spend."""
        freed = [i for i in self.events if self.holders[i] == {import_id}]
        for holders in self.holders.values():
            holders.discard(import_id)
        return self._free(freed, now_ms)

    def take_back(self, org, event_id, now_ms):
        """As `--replace` does, whichever imports hold it."""
        own = [i for i in self.events if i[:2] == (org, event_id)]
        return self._free([i for i in own if None not in self.holders[i]], now_ms)

    def _free(self, freed, now_ms):
        booked = len(self.ledger)
        for name in dict.fromkeys(identity[:2] for identity in freed):
            x, own = self.executions[name], [i for i in self.events if i[:2] == name]
            left = [self.events[identity] for identity in own if identity not in freed]
            fullest = max(left, key=lambda event: event.get("revision") or 0, default=None)
            before = x.state()
            if own[0] not in freed:
                if (fullest.get("revision") or 0) != x.revision:
                    self._take(x, fullest)
                    self._book_call(x, before, "correction", now_ms)
                continue
            x.aside, self.executions[object()] = "undone", self.executions.pop(name)
            self.wills += [x] * bool(x.refunded or x.decided)
            self._book_call(x, before, "correction", now_ms)
            if left:
                new = self.executions[name] = Execution(left[0], self.team_at)
                self._judge(new)
                self._take(new, left[0])
                self._take(new, fullest)
                self._book_call(new, (new.account(), 0, 0), "charge", now_ms)
        for identity in freed:
            del self.copies[identity], self.events[identity], self.conflicting[identity]
        return sum(entry.spend for entry in self.ledger[booked:])

    def move(self, org, account, team, since_ms):
        """It cannot reach into a month that is closed."""
        self.moves.append((org, account, team, max(since_ms, self.closed.get(org, [0])[0])))

    def team_at(self, org, account, time):
        own = [(team, since) for *whose, team, since in self.moves if whose == [org, account]]
        while own and not own[0][0]:
            del own[0]
        in_force = own[:1] + [(team, since) for team, since in own if since <= time]
        return in_force[-1][0] if own else ""

    def spend_of_teams(self, org, end_ms):
        """On the statements after those up to a month that can be closed."""
        end_ms, entries = self.closed.get(org, (end_ms, len(self.ledger)))
        later = Counter()
        for number, e in enumerate(self.ledger):
            if e.org == org and (e.occurred >= end_ms or number >= entries):
                later[self.team_at(org, e.account, e.occurred)] += e.spend
        return later

    def close(self, org, end_ms):
        self.closed.setdefault(org, (end_ms, len(self.ledger)))

    def statements(self, org, end_ms):
        """Each account's spend on the statements up to a month that can be closed, and after it."""
        end_ms, entries = self.closed.get(org, (end_ms, len(self.ledger)))
        earlier, later = Counter(), Counter()
        for number, e in enumerate(self.ledger):
            is_earlier = e.occurred < end_ms and number < entries
            (earlier if is_earlier else later)[e.account] += e.spend * (e.org == org)
        return earlier, later

    def add_control_events(self, events):
        for event in events:
            self.controls.setdefault((event["org_id"], event["event_id"]), dict(event))

    def add_prices(self, prices):
        self.prices.own.extend(dict(price) for price in prices)

    def set_markup(self, org, markup_id, markup):
        self.markups[org, markup_id] = markup

    def issue(self, org, key, account, now_ms, names_accounts):
        self._add_control(org, key, "virtual_key_issued", account, now_ms)
        if names_accounts:
            self.naming.add((org, key))

    def revoke(self, org, key, now_ms):
        """Its owner still pays for the calls that end within an hour."""
        self._add_control(org, key, REVOKED, "", now_ms + HOUR_MS)

    def assign(self, org, key, account, since_ms, now_ms):
        """Giving the same assignment again adds nothing, but moves what has come since."""
        standing = self._in_force(org, key, since_ms)
        same = {"change_type": ASSIGNED, "account_id": account, "effective_from": since_ms}
        if not standing.items() >= same.items():
            standing = self._add_control(org, key, ASSIGNED, account, since_ms)
        for x in self._executions(org):
            if x.key == key and not x.decided and self._in_force(org, key, x.time) is standing:
                owner = self._in_force(org, key, x.time, but=standing).get("account_id")
                if (org, key) not in self.naming or x.account() == owner:
                    before = x.state()
                    x.owner, x.in_review = account, False
                    x.billing, x.user_scope = "org_and_user", "normal"
                    self._book_call(x, before, "correction", now_ms)

    def release(self, org, event_id):
        self.executions[org, event_id].released = True

    def set_back(self, now_ms):
        """Return the spend that moves."""
        ahead, costs = Counter(), Counter()
        for e in self.ledger:
            if e.booked > now_ms:
                ahead[e.org, e.account, e.execution, e.booked] += e.balance
                costs[e.org, e.account, e.execution, e.booked] += e.cost
        for (org, account, x, then), balance in ahead.items():
            cost = costs[org, account, x, then]
            for at, sign in ((then, -1), (now_ms, 1)) if balance or cost else ():
                change = sign * balance
                if x:
                    times = x.request.time, at
                    entry = Entry(
                        org, "correction", account, x, -change, change, *times, sign * cost
                    )
                else:
                    entry = Entry(org, "adjustment", account, None, 0, change, at, at, 0)
                self.ledger.append(entry)
        self.booked_ms = now_ms
        return -sum(balance for (_, _, x, _), balance in ahead.items() if x)

    def post_entry(self, entry, now_ms):
        org, kind, amount = entry["org_id"], entry["kind"], entry["amount_micros"]
        account, event_id = text(entry, "account_id"), text(entry, "event_id")
        content = (kind, amount, account, event_id, text(entry, "reason"))
        if (org, entry["entry_id"]) in self.posted:
            return "repeated" if self.posted[org, entry["entry_id"]] == content else "conflict"
        if kind == "refund":
            x = self.executions.get((org, event_id))
            if x is None:
                return "unknown"
            x = max(self._call_of(x), key=Execution.net) if x.aside else x
            if amount > x.net():
                return "conflict"
            x.refunded += amount
            self._spend(x, "refund", x.account(), -amount, 0, now_ms)
        else:
            at = self._booking_time(now_ms)
            self.ledger.append(Entry(org, kind, account, None, 0, amount, at, at, 0))
        self.posted[org, entry["entry_id"]] = content
        return "booked"

    def resolve(self, org, event_id, now_ms, to="account", account=None):
        for x in self._call_of(self.executions[org, event_id]):
            before = x.state()
            x.decide({"account": account, "org": "", "dismissed": None}[to])
            self._book_call(x, before, "correction", now_ms)

    def rejudge(self, org, key, now_ms):
        for x in self._executions(org):
            if x.key == key and x.open_review():
                before = x.state()
                self._judge(x)
                self._book_call(x, before, "correction", now_ms)

    def settle(self, org, start_ms, end_ms, now_ms):
        return self._price_again(org, start_ms, end_ms, now_ms, only_unpriced=True)

    def reprice(self, org, start_ms, end_ms, now_ms):
        return self._price_again(org, start_ms, end_ms, now_ms, only_unpriced=False)

    # Answers

    def totals(self, org, start_ms, end_ms, filters, basis="occurred"):
        money = self._money(org, start_ms, end_ms, filters, basis)
        if basis == "booked":
            return money
        everything = [xs for _, xs in self._requests(org, start_ms, end_ms)]
        requests = [xs for xs in everything if matches(deciding(xs).dimensions(), filters)]
        executions = [x for xs in everything for x in xs if matches(x.dimensions(), filters)]
        return {
            **self._outcomes(requests),
            **{
                q: sum(weight(xs) for xs in requests if request_quality(xs) == q) for q in QUALITIES
            },
            "unpriced": sum(weight(xs) for xs in requests if any(x.unpriced for x in xs)),
            "approximate": sum(weight(xs) for xs in requests if any(x.approximate for x in xs)),
            "executions": sum(not x.rejected() for x in executions),
            **{f"{b}_tokens": sum(x.tokens(b) for x in executions) for b in BUCKETS},
            "reasoning_tokens": sum(x.tokens("reasoning") for x in executions),
            "total_tokens": sum(x.tokens(*BUCKETS) for x in executions),
            **money,
        }

    def user_totals(self, org, account, start_ms, end_ms, filters):
        own = {**filters, "account": [account]}
        everything = [xs for _, xs in self._requests(org, start_ms, end_ms, account)]
        requests = [xs for xs in everything if matches(deciding(xs).dimensions(), own)]
        deciders = [(deciding(xs), weight(xs)) for xs in requests]
        pending = sum(n for x, n in deciders if x.pending())
        money = self._money(org, start_ms, end_ms, own, "occurred")
        del money["cost_micros"], money["margin_micros"]
        return {
            "pending": pending,
            **self._outcomes(requests),
            **money,
        }

    def requests(self, org, start_ms, end_ms, filters):
        rows = []
        for request, xs in self._requests(org, start_ms, end_ms):
            matching = [x for x in xs if matches(x.dimensions(), filters)]
            if matching:
                outcome, amount = deciding(xs).report.outcome, sum(x.net() for x in matching)
                ids = sorted(x.event_id for x in xs)
                rows.append((request.time, request.request_id, outcome, amount, ids))
        return rows

    def user_requests(self, org, account, start_ms, end_ms):
        rows = []
        for request, xs in self._requests(org, start_ms, end_ms, account):
            decider, amount = deciding(xs), sum(x.net() for x in xs)
            if decider.pending():
                state = "pending"
            elif any(e.kind == "late_settlement" and e.execution in xs for e in self.ledger):
                state = "late_settled"
            else:
                state = "settled"
            rows.append((request.time, request.request_id, decider.report.outcome, amount, state))
        return rows

    def entries(self, org, start_ms, end_ms, filters, basis):
        rows = []
        for e in self._entries(org, start_ms, end_ms, filters, basis):
            event_id = e.execution.event_id if e.execution else None
            rows.append(
                (e.kind, e.account, event_id, e.spend, e.balance, e.occurred, e.booked, e.cost)
            )
        return rows

    def balances(self, org):
        ours = [e for e in self.ledger if e.org == org]
        accounts = {e.account for e in ours}
        return {a: sum(e.balance for e in ours if e.account == a) for a in accounts}

    def open_reviews(self, org):
        return sorted(x.event_id for x in self._executions(org) if x.open_review())

    def held(self, org):
        waiting = [x for x in self._executions(org) if x.open_review()]
        return sum(x.billing == "hold_for_review" for x in waiting)

    def holds(self, org, start_ms, end_ms, filters):
        return {
            x.event_id: x.hold()
            for _, xs in self._requests(org, start_ms, end_ms)
            for x in xs
            if x.hold() and matches(x.dimensions(), {"plan": ["api"]} | filters)
        }

    def budget(self, org, start_ms, end_ms, filters):
        """What is spent and what is held."""
        money = self._money(org, start_ms, end_ms, {"plan": ["api"]} | filters, "occurred")
        return money["amount_micros"], sum(self.holds(org, start_ms, end_ms, filters).values())

    def latency_samples(self, org, start_ms, end_ms, filters):
        return [
            (x.event_id, *x.sample["timings"])
            for x in self._executions(org)
            if x.sample
            and start_ms <= x.request.time < end_ms
            and matches(
                x.sample | {"team": self.team_at(org, x.sample["account"], x.request.time)}, filters
            )
        ]

    def usage_rows(self, org, start_ms, end_ms, scope="normal", by=()):
        rows = {}
        for _, xs in self._requests(org, start_ms, end_ms):
            for x in xs:
                if scope == "org_billing" or x.user_scope == "normal":
                    values = tuple(x.dimensions()[name] for name in by)
                    tokens, count = rows.get(values, (0, 0))
                    rows[values] = (
                        tokens + x.tokens(*BUCKETS),
                        count + (x is deciding(xs)) * weight(xs),
                    )
        return {values: row for values, row in rows.items() if row != (0, 0)}

    # Projection and ownership

    def _project(self, event, revision, now_ms):
        x = self.executions.get((event["org_id"], event["event_id"]))
        if x is None:
            x = self.executions[event["org_id"], event["event_id"]] = Execution(event, self.team_at)
            self._judge(x)
            before, kind = (x.account(), 0, 0), "charge"
        elif revision > x.revision:
            before, kind = x.state(), "correction" if x.aside else "late_settlement"
        else:
            return
        self._take(x, event)
        self._link(x)
        self._book_call(x, before, kind, now_ms)

    def _link(self, x):
        """Give one id to two reports that are alike, if one of them lacks it."""
        told = [y for y in self._executions(x.org) if "client" in y.first and y.aside != "undone"]
        alike = [y for y in told if x in told and (tells_of(x, y) or tells_of(y, x))]
        for y in sorted(alike, key=lambda y: (not y.response, abs(x.time - y.time))):
            if not (x.response and y.response):
                x.response = y.response = x.response or y.response or f"alike {x.event_id}"

    def _book_call(self, x, before, kind, now_ms):
        """Follow up a change to one witness of a response, and what it means for the others."""
        others = [y for y in self._executions(x.org) if y.response == x.response != "" and y != x]
        self._follow_sale(x)
        states = [(y, y.state()) for y in others]
        for y in (x, *others):
            y.aside, y.labels = y.aside.replace("duplicate", ""), y.own_labels()
        for call in calls_among([y for y in (x, *others) if not (y.aside or y.ignored())]):
            winner = min(call, key=nearness)
            for loser in (y for witness in call if witness != winner for y in witness):
                loser.aside = "duplicate"
                for y in winner:
                    y.labels = {name: own or loser.labels[name] for name, own in y.labels.items()}
            if len(call) > 1:
                hand_over([y for witness in call if witness != winner for y in witness], winner)
        self._book(x, before, kind, now_ms)
        for y, state in states:
            self._book(y, state, "correction", now_ms)
        for y in (x, *sorted(others, key=lambda y: (y.time, y.event_id))):
            for will in [w for w in self.wills if w.org == y.org and y.aside != "undone"]:
                is_witness = y.response == will.response != "" and y.source != will.source
                is_witness = is_witness and abs(y.time - will.time) <= HOUR_MS and not y.aside
                if will in self.wills and (is_witness or y.event_id == will.event_id):
                    self.wills.remove(will)
                    state = y.state()
                    hand_over([will], [y])
                    self._book_call(y, state, "correction", now_ms)

    def _call_of(self, x):
        """Every witness's executions if there are several, those that count first."""
        own = [y for y in self._executions(x.org) if y.response == x.response != ""]
        for call in calls_among([y for y in own if y.aside != "undone" and not y.ignored()]):
            if len(call) > 1 and any(x in witness for witness in call):
                return sorted((y for witness in call for y in witness), key=lambda y: y.aside)
        return [x]

    def _take(self, x, event):
        report, x.response = report_of(event), x.response or text(event, "response_id")
        x.revision, x.report = event.get("revision") or 0, report
        x.has_bad_units, x.http_status = units_of(event) is None, event.get("http_status_code") or 0
        x.doubt = event.get("price_context", {}).get("doubt", "")
        x.worst_case = event.get("hold_micros") or 0
        x.timings = (event.get("ttft_ms") or 0, event.get("latency_ms") or 0)
        if report.quality != "unmeasured" and not x.had_usage:
            x.had_usage = True
            x.model, x.tier = text(event, "model"), text(event, "service_tier")
        self._value(x, x.price or self._find_price(x))

    def _add_control(self, org, key, change, account, since_ms):
        control = {"org_id": org, "virtual_key_id": key, "change_type": change}
        control |= {"account_id": account, "effective_from": since_ms}
        return self.controls.setdefault((org, object()), control)

    def _controls(self, org, key):
        return [c for (o, _), c in self.controls.items() if (o, c["virtual_key_id"]) == (org, key)]

    def _in_force(self, org, key, time, binding="", but=None):
        live = [c for c in self._controls(org, key) if c["effective_from"] <= time and c is not but]
        live = [c for c in live if c.get("effective_to") is None or time < c["effective_to"]]
        if binding and any(text(c, "binding_id") == binding for c in live):
            live = [c for c in live if text(c, "binding_id") in ("", binding)]
        return max(reversed(live), key=lambda c: c["effective_from"], default={})

    def _judge(self, x):
        """Decide who owns an execution, from what its first event reported."""
        control = self._in_force(x.org, x.key, x.time, text(x.first, "binding_id"))
        known = control or any(c["change_type"] != ASSIGNED for c in self._controls(x.org, x.key))
        if x.key.startswith(LOCAL_KEYS) and control.get("change_type") != ASSIGNED:
            control = {}
        claim = dict(x.first)
        if (x.org, x.key) in self.naming:
            control = control and control | {
                "account_id": claim.get("account_id") or control["account_id"]
            }
        elif control.get("change_type") == ASSIGNED:
            claim["account_id"] = control["account_id"]

        def differs(*names):
            pairs = [(text(claim, name), text(control, name)) for name in names]
            return any(said and true and said != true for said, true in pairs)

        if (x.key.startswith(LOCAL_KEYS) and not control) or (
            not known and self.unknown_keys == "trust"
        ):
            verdict = (False, "org_and_user", "normal")
        elif not control:
            verdict = (True, "org_only", "excluded")
        elif differs("binding_id", "credential_id", "provider_id"):
            verdict = (True, "hold_for_review", "excluded")
        elif control["change_type"] == REVOKED or differs("account_id", "seat_id"):
            verdict = (False, "org_only", "abnormal")
        else:  # a stale key revision is an anomaly, but has the same scopes
            verdict = (False, "org_and_user", "normal")
        x.in_review, x.billing, x.user_scope = verdict
        x.owner, x.seat, x.upstream = (
            text(claim, name) or text(control, name)
            for name in ("account_id", "seat_id", "credential_id")
        )

    def _join(self, x):
        request_id, occurred = text(x.first, "request_id"), x.first.get("occurred_at") or x.time
        identity = (x.org, text(x.first, "account_id"), x.key, request_id)
        same = [r for r in self.opened if request_id and r[:4] == identity and r.may_be_joined]
        members = same[-1].members if same else []
        is_open = 0 < len(members) < 100 and any(y.aside != "undone" for y in members)
        if is_open and abs(occurred - same[-1].time) <= HOUR_MS and weight([x, *members]) == 1:
            x.request = same[-1]
        else:
            x.request = Request(*identity, occurred, [], x.report.calls == 1)
            self.opened.append(x.request)
        x.request.members.append(x)

    # Money

    def _reports_amount(self, x):
        return x.report.amount is not None and x.report.currency in ("", self.currency)

    def _needs_price(self, x):
        return not (x.rejected() or x.quality() == "unmeasured" or self._reports_amount(x))

    def _find_price(self, x):
        asked, provider = text(x.first, "requested_model"), text(x.first, "provider_code")
        return self.prices.find(x.org, x.model, asked, provider, x.tier, x.time)

    def _value(self, x, price, anew=False):
        has_usage = any(x.report[:4]) or x.report.searches or x.report.units
        only_foreign, x.approximate = x.report.amount is not None and not has_usage, False
        x.unpriced = self._needs_price(x) and (price is None or only_foreign)
        if x.rejected() or x.quality() == "unmeasured" or x.unpriced:
            x.exact_cost, way = 0, "unpriced" if x.unpriced else ""
        elif self._reports_amount(x):
            x.exact_cost, way = Fraction(x.report.amount) * 1_000_000, "reported"
        else:
            (x.exact_cost, in_doubt), x.price, way = cost(x.report, price), price, "rates"
            about = {
                "unknown_cache_writes": "cache_write",
                "unknown_cache_lifetime": "cache_write_1h",
            }
            is_moot = x.doubt in about and about[x.doubt] not in price
            in_doubt = in_doubt or (x.doubt != "" and not is_moot)
            x.approximate = in_doubt or x.has_bad_units or x.report.amount is not None
        if x.doubt == "may_repeat" and way == "reported":
            x.approximate = True
        if x.report.quality == "inconsistent" and not (x.rejected() or x.unpriced):
            x.approximate = True
        anew, x.way, x.sale = anew or way != x.way, way, (x.account(), x.labels["tag.customer"])
        self._mark_up(x, anew)

    def _mark_up(self, x, anew):
        if anew:
            is_listed = x.way == "rates" and x.price.get("is_listed")
            x.markup = self._named_markup(x, x.sale) or (self.prices.markup if is_listed else 1)
        x.settled = round(x.exact_cost * Fraction(x.markup))  # half to even

    def _named_markup(self, x, sale):
        model = x.model or text(x.first, "requested_model")
        own = {"account": {sale[0]}, "tag.customer": {sale[1]}, "model": {model, undated(model)}}
        own["team"] = {self.team_at(x.org, sale[0], x.occurred())}
        own["provider"] = {text(x.first, "provider_code")}
        fitting = [
            markup
            for (org, _), markup in sorted(self.markups.items())
            if org == x.org
            and markup["effective_from"] <= x.occurred()
            and all(own[name] & set(values) for name, values in markup["where"].items())
        ]
        best = max(fitting, key=lambda m: (len(m["where"]), m["effective_from"]), default={})
        return best.get("multiplier")

    def _follow_sale(self, x):
        """Another payer or tag can mean another markup."""
        was, x.sale = x.sale, (x.account(), x.labels["tag.customer"])
        self._mark_up(x, self._named_markup(x, was) != self._named_markup(x, x.sale))

    def _price_again(self, org, start_ms, end_ms, now_ms, only_unpriced):
        booked, ways = len(self.ledger), ["unpriced"] + ["reported", "rates"] * (not only_unpriced)
        found = [
            (x.request.time if x.in_totals() else x.occurred(), x)
            for x in self._executions(org)
            if x.way in ways and x.aside != "undone" and not x.ignored()
        ]
        found = [x for at, x in sorted(found, key=lambda pair: pair[0]) if start_ms <= at < end_ms]
        for x in dict.fromkeys(y for z in found for y in self._call_of(z) if y.way in ways):
            kind = "late_settlement" if x.unpriced and not x.aside else "correction"
            before = x.state()
            self._value(x, self._find_price(x) or x.price, anew=True)
            self._book_call(x, before, kind, now_ms)
        return sum(entry.spend for entry in self.ledger[booked:])

    def _book(self, x, before, kind_of_rise, now_ms):
        """Follow up any change to an execution: its request, its sample and its entries."""
        self._follow_sale(x)
        if x.in_totals():
            if x.request is None:
                self._join(x)
            generated = x.report.outcome == "success" and x.first.get("generate") is not False
            if x.sample is None and generated and x.report.calls == 1 and min(x.timings) > 0:
                x.sample = {**x.dimensions(), "timings": x.timings}
        account, net, cost = before
        if account == x.account() or kind_of_rise == "charge":
            kind = kind_of_rise if x.net() > net or kind_of_rise == "charge" else "correction"
            self._spend(x, kind, x.account(), x.net() - net, x.cost() - cost, now_ms)
        else:
            self._spend(x, "correction", account, -net, -cost, now_ms)
            self._spend(x, "correction", x.account(), x.net(), x.cost(), now_ms)

    def _spend(self, x, kind, account, micros, cost, now_ms):
        if micros or cost:
            times = x.request.time, self._booking_time(now_ms)
            self.ledger.append(Entry(x.org, kind, account, x, micros, -micros, *times, cost))

    def _booking_time(self, now_ms):
        self.booked_ms = max(now_ms, self.booked_ms)
        return self.booked_ms

    # Selections

    def _executions(self, org):
        return [x for x in self.executions.values() if x.org == org]

    def _requests(self, org, start_ms, end_ms, account=None):
        """Each request in range, with its executions in the totals (one account's, if given)."""
        for request in self.opened:
            xs = [x for x in request.members if x.in_totals() and account in (None, x.account())]
            if xs and request.org == org and start_ms <= request.time < end_ms:
                yield request, xs

    def _entries(self, org, start_ms, end_ms, filters, basis):
        for e in self.ledger:
            dimensions = {**(e.execution.dimensions() if e.execution else {}), "account": e.account}
            dimensions["team"] = self.team_at(e.org, e.account, e.occurred)
            wanted = set(filters) <= set(dimensions) and matches(dimensions, filters)
            if wanted and e.org == org and start_ms <= getattr(e, basis) < end_ms:
                yield e

    def _money(self, org, start_ms, end_ms, filters, basis):
        entries = list(self._entries(org, start_ms, end_ms, filters, basis))
        parts = {f"{k}_micros": sum(e.spend for e in entries if e.kind == k) for k in SPEND_KINDS}
        amount, cost = sum(parts.values()), sum(e.cost for e in entries)
        return {
            "amount_micros": amount,
            "cost_micros": cost,
            "margin_micros": amount - cost,
            **parts,
        }

    @staticmethod
    def _outcomes(requests):
        outcomes = [deciding(xs).report.outcome for xs in requests for _ in range(weight(xs))]
        return {"requests": len(outcomes), **{name: outcomes.count(name) for name in OUTCOMES}}
