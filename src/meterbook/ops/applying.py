"""Makes the books agree with a file of settings, all or none.

Each section is first tried out by the operations that its routes use, and then taken back. What
that would have changed is the difference, and only those items are stored.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, structs, to_builtins

from meterbook.books.admin import budgets, fixed_costs, markups
from meterbook.books.owners import directory
from meterbook.books.owners.names import Names, refuse_variants
from meterbook.books.prices import operator_prices
from meterbook.books.prices.markups import markups_of
from meterbook.core.errors import BadInput, Conflict, Forbidden
from meterbook.core.prices.own_price import Price
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name
from meterbook.core.times import Clock, to_datetime
from meterbook.ops.alerts import channels
from meterbook.storage.database import Database
from meterbook.storage.log.head import lock_head
from meterbook.storage.transaction import Transaction

_SECRETS = ("webhook", "secret", "apprise")


class Person(Struct, kw_only=True, forbid_unknown_fields=True):
    id: Id
    kind: directory.Kind = "account"
    name: Name | None = None
    team: Name | None = None
    deleted: bool | None = None
    org_id: Name | None = None


class NamedBudget(budgets.BudgetRequest, kw_only=True):
    id: Id


class NamedMarkup(markups.MarkupRequest, kw_only=True):
    id: Id


class NamedFixedCost(fixed_costs.FixedCostRequest, kw_only=True):
    id: Id


class NamedChannel(channels.ChannelRequest, kw_only=True):
    id: Id


class SettingsFile(Struct, kw_only=True, forbid_unknown_fields=True):
    """A section that is left out is not touched."""

    people: Annotated[list[Person], Meta(max_length=directory.CHANGES_MAX)] | None = None
    prices: Annotated[list[Price], Meta(max_length=5_000)] | None = None
    channels: list[NamedChannel] | None = None
    budgets: list[NamedBudget] | None = None
    markups: list[NamedMarkup] | None = None
    fixed_costs: list[NamedFixedCost] | None = None


class Application(SettingsFile, kw_only=True):
    """`org_id` is for the items that name none. With `new`, names are taken as they are."""

    org_id: Name | None = None
    commit: bool = False
    prune: bool = False
    new: bool = False


class Difference(Struct):
    """`fields` has each changed field's value before and after. A secret's is `(hidden)`."""

    section: str
    org_id: str
    id: str
    action: Literal["add", "change", "remove"]
    fields: dict[str, tuple[Any, Any]]


class Applied(Struct):
    """`kept` counts what only `prune` would remove. `secrets` were made for new webhooks."""

    committed: bool
    differences: list[Difference] = []
    kept: int = 0
    secrets: dict[str, str] = {}


class _Section(NamedTuple):
    read: Callable[[Transaction, str], Mapping[str, Struct]]
    # For a section whose items have their own routes. People and prices are never removed.
    put: Callable[[Database, Scope, str, Any], object] | None = None
    remove: Callable[[Database, Scope, str, str], None] | None = None


def _budgets_in(tx: Transaction, org_id: str) -> dict[str, Struct]:
    return {each.id: each.budget for each in budgets.read_budgets(tx, org_id)}


def _people_in(tx: Transaction, org_id: str) -> dict[str, Struct]:
    return {_id_of(entry): entry for entry in directory.entries_in(tx, org_id)}


# A later section may name what an earlier one makes.
_SECTIONS = {
    "people": _Section(_people_in),
    "prices": _Section(lambda tx, _: operator_prices.prices_by_place(tx)),
    "channels": _Section(channels.channels_of, channels.set_channel, channels.remove_channel),
    "budgets": _Section(_budgets_in, budgets.set_budget, budgets.remove_budget),
    "markups": _Section(markups_of, markups.set_markup, markups.remove_markup),
    "fixed_costs": _Section(
        fixed_costs.read_fixed_costs, fixed_costs.set_fixed_cost, fixed_costs.remove_fixed_cost
    ),
}


def apply_settings(db: Database, scope: Scope, request: Application, clock: Clock) -> Applied:
    own_org, applied = scope.administered(request.org_id), Applied(request.commit)
    with db.write_as_one() as tx, nullcontext() if request.commit else tx.trial():
        lock_head(tx)
        for name in _SECTIONS:
            if (items := getattr(request, name)) is None:
                continue
            by_org: dict[str, list[Any]] = {}
            for item in items:
                org_id = scope.administered(getattr(item, "org_id", None) or own_org)
                by_org.setdefault(org_id, []).append(item)
            for org_id, own in (by_org or {own_org: []}).items():
                _Step(db, tx, scope, clock, request, name, org_id).run(own, applied)
    return applied


class _Step(NamedTuple):
    """One section, in one org."""

    db: Database
    tx: Transaction
    scope: Scope
    clock: Clock
    request: Application
    name: str
    org_id: str

    def run(self, items: list[Any], applied: Applied) -> None:
        section, ids = _SECTIONS[self.name], Counter(map(_id_of, items))
        if twice := [id_ for id_, count in ids.items() if count > 1]:
            raise BadInput(f"{self.name}: {twice[0]} is given twice")
        before = section.read(self.tx, self.org_id)
        for item in items:
            if isinstance(item, NamedChannel) and item.webhook and not item.secret:
                item.secret = getattr(before.get(item.id), "secret", None)
        with self.tx.trial():
            self._store(items)
            after = section.read(self.tx, self.org_id)
        changed = {id_: new for id_, new in after.items() if new != before.get(id_)}
        # A price's place is known only once its date has been read. An equal one is not added.
        stored = self._store([i for i in items if isinstance(i, Price) or _id_of(i) in changed])
        for made in stored if self.request.commit else ():
            if isinstance(made, channels.NewChannel) and made.secret:
                applied.secrets[made.id] = made.secret
        applied.differences += [self._difference(i, before.get(i), changed[i]) for i in changed]
        for id_ in sorted(before.keys() - ids.keys()):
            is_cap = self.name == "budgets" and id_.startswith(f"{budgets.CAP_PREFIX}key_")
            if section.remove and not is_cap:
                applied.kept += not self.request.prune
                if self.request.prune:
                    with _naming(f"{self.name}: {id_}"):
                        section.remove(self.db, self.scope, self.org_id, id_)
                    applied.differences.append(self._difference(id_, before[id_], None))

    def _store(self, items: Sequence[Any]) -> list[object]:
        if put := _SECTIONS[self.name].put:
            stored, known = [], dict[str, Names]()
            for item in items:
                with _naming(f"{self.name}: {item.id}"):
                    self._check_names(item, known)
                    stored.append(put(self.db, self.scope, item.id, self._own(item)))
            return stored
        if items and self.name == "prices":
            operator_prices.add_prices(self.db, self.scope, items, self.clock())
        elif items:
            entries = [directory.Change(p.kind, p.id, p.name, p.team, p.deleted) for p in items]
            with _naming(self.name):
                refuse_variants(self.tx, self.org_id, [] if self.request.new else entries)
                changes = directory.Changes(entries, self.org_id)
                directory.change_directory(self.db, self.scope, changes, self.clock)
        return []

    def _own(self, item: Any) -> Any:
        is_new = {"new": True} if self.request.new and hasattr(item, "new") else {}
        return structs.replace(item, org_id=self.org_id, **is_new)

    def _check_names(self, item: Any, known: dict[str, Names]) -> None:
        """A budget for `Ana` would never stop `ana`."""
        if self.request.new or getattr(item, "new", False):
            return
        where = getattr(item, "where", {})
        accounts = [*where.get("account", ()), getattr(item, "account_id", None)]
        accounts += item.overrides if getattr(item, "each", None) == "account" else ()
        for kind, texts in (("account", accounts), ("team", where.get("team", ()))):
            for text in filter(None, texts):
                names = known[kind] = known.get(kind) or Names(self.tx, self.org_id, kind)
                names.refuse_variant(text)

    def _difference(self, id_: str, old: Struct | None, new: Struct | None) -> Difference:
        was, now = to_builtins(old) or {}, to_builtins(new) or {}
        fields = {}
        for name in was | now:
            pair = _shown(name, was.get(name)), _shown(name, now.get(name))
            is_blank = not (old and new) and not any(each or type(each) is int for each in pair)
            if pair[0] != pair[1] and name not in ("id", "kind") and not is_blank:
                hidden = (pair[0] and "(hidden)", pair[1] and "(hidden)")
                fields[name] = hidden if name in _SECRETS else pair
        action: Any = "change" if old and new else "add" if new else "remove"
        return Difference(self.name, self.org_id * (self.name != "prices"), id_, action, fields)


def _shown(name: str, value: Any) -> Any:
    is_time = name == "effective_from" and type(value) is int
    return to_datetime(value).isoformat() if is_time else value


def _id_of(item: Any) -> str:
    if isinstance(item, Price):
        return operator_prices.place_of(item)
    return str(
        item.id if getattr(item, "kind", "account") == "account" else f"{item.kind} {item.id}"
    )


@contextmanager
def _naming(item: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, Conflict, Forbidden) as error:
        error.args = (f"{item}: {error}",)
        raise
