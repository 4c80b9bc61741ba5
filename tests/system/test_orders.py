"""An admin's action gives the same totals, wherever it comes among a call's reports."""

from itertools import permutations

import pytest

from tests.support.harness import TEST_PRICE, call, ms, pick
from tests.system.model import Model

AT, EVER = ms("2026-03-01T10:00Z"), (ms("2026-01-01"), ms("2027-01-01"))
DAYS = {"start": "2026-01-01", "end": "2027-01-01"}
FIGURES = "requests amount_micros cost_micros"


class Story:
    """One call in an org of its own, told to the books and to the model. Bo pays double."""

    def __init__(self, books, org, is_priced):
        self.books, self.org, self.model = books, org, Model("review")
        self.import_id = f"imp-{int(org):012x}"
        markup = {"multiplier": "2", "effective_from": EVER[0], "where": {"account": ["bo"]}}
        books.put("/v1/markups/bo", org_id=org, **markup)
        self.model.set_markup(org, "bo", markup)
        if is_priced:
            self.price("10")

    def price(self, output):
        price = TEST_PRICE | {"model": self.org, "effective_from": EVER[0], "output": output}
        self.books.post("/v1/prices", prices=[price])
        self.model.add_prices([price])

    def send(self, name, source, tokens, **fields):
        event = call(name, AT, org_id=self.org, model=self.org, response_id="r", source=source)
        event |= {"output_tokens": tokens, "virtual_key_id": "k"} | fields
        self.books.collect(event)
        self.books.project()
        self.model.send([event], self.books.now_ms)

    def far(self):
        self.send("far", "my-gateway", 100)

    def near(self):
        self.send("near", "my-app", 100, import_id=self.import_id)

    def revision(self):
        self.send("near", "my-app", 120, revision=1, import_id=self.import_id)

    def refund(self):
        entry = {"org_id": self.org, "entry_id": "e", "kind": "refund", "event_id": "far"}
        self.books.post("/v1/ledger/entries", **entry, amount_micros=700)
        self.model.post_entry(entry | {"amount_micros": 700}, self.books.now_ms)

    def review(self, to="account", account="bo"):
        body = {"org_id": self.org, "event_id": "far", "to": to, "account_id": account}
        self.books.post("/v1/reviews/resolve", **body)
        self.model.resolve(self.org, "far", self.books.now_ms, to, account)

    def dismissal(self):
        self.review("dismissed", None)

    def assignment(self):
        body = {"key": "k", "account_id": "bo", "effective_from": "2026-01-01", "commit": True}
        self.books.post("/v1/keys/assign", org_id=self.org, **body)
        self.model.assign(self.org, "k", "bo", EVER[0], self.books.now_ms)

    def settle(self, how="settle"):
        self.price("1")
        self.books.post(f"/v1/ledger/{how}", org_id=self.org, commit=True, **DAYS)
        getattr(self.model, how)(self.org, *EVER, self.books.now_ms)

    def reprice(self):
        self.settle("reprice")

    def undo(self):
        self.books.post(f"/v1/imports/{self.import_id}/undo", commit=True)
        self.model.undo(self.import_id, self.books.now_ms)

    def replace(self):
        row = ["near", AT, "", 0, 0, "", "", ""]
        self.books.post("/v1/imports/replace", org_id=self.org, rows=[row], commit=True)
        self.model.take_back(self.org, "near", self.books.now_ms)
        self.send("near", "my-app", 150, import_id=f"imp-f{self.import_id[5:]}")

    def totals(self):
        expected = pick(self.model.totals(self.org, *EVER, {}), FIGURES)
        assert pick(self.books.totals(org_id=self.org), FIGURES) == expected
        return expected


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize(
    ("action", "as_it_stands", "undone", "replaced"),
    [
        ("refund", (1, 500, 1_200), (1, 300, 1_000), (1, 800, 1_500)),
        ("review", (1, 2_400, 1_200), (1, 2_000, 1_000), (1, 3_000, 1_500)),
        ("dismissal", (0, 0, 0), (0, 0, 0), (0, 0, 0)),
        ("assignment", (1, 2_400, 1_200), (1, 2_000, 1_000), (1, 3_000, 1_500)),
        ("settle", (1, 120, 120), (1, 100, 100), (1, 150, 150)),
        ("reprice", (1, 120, 120), (1, 100, 100), (1, 150, 150)),
    ],
)
def test_the_order_changes_no_total(open_with, action, as_it_stands, undone, replaced):
    books, stories = open_with(unknown_keys="review"), []
    for last, expected in {"totals": as_it_stands, "undo": undone, "replace": replaced}.items():
        # With a last step, the revision is left out: it has had every place by then.
        for order in permutations(
            ["far", "near", action, "revision" if last == "totals" else last]
        ):
            is_early = last in order and order.index(last) < order.index("near")
            if order.index("far") < order.index(action) and not is_early:
                stories.append(story := Story(books, str(len(stories)), action != "settle"))
                for step in order:
                    getattr(story, step)()
                assert story.totals() == expected, order

    assert (len(stories), books.breaches()) == (24, [])
