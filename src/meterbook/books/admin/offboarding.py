"""Ends all that a person can do. They stay offboarded until their directory entry is restored."""

from msgspec import Struct, structs

from meterbook.books.access.sign_ins import end_sign_ins_of
from meterbook.books.access.tokens import TokenItem, end_tokens_of
from meterbook.books.admin.issuing import revoke
from meterbook.books.owners.directory import Change, Changes, is_offboarded, store_changes
from meterbook.books.owners.keys import keys_of
from meterbook.books.owners.names import IF_NEW, Names
from meterbook.core.errors import Conflict
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import Clock
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import refuse_erased
from meterbook.storage.installation import note_new_policy
from meterbook.storage.issued_keys import is_live, keys_with_ids
from meterbook.storage.transaction import Transaction


class Offboarding(Struct, forbid_unknown_fields=True):
    """With `new`, the account need not be one that the books know."""

    account_id: Id
    org_id: Name | None = None
    new: bool = False


class Offboarded(Struct):
    """How many issued keys, tokens and sign-ins were ended.

    `other_keys` were not issued here. Proxies refuse them, but a provider still takes its own.
    `tokens_to_rotate` are the person's `ingest` and `proxy` tokens, which go on working.
    """

    keys: int
    tokens: int
    sign_ins: int
    other_keys: list[str]
    tokens_to_rotate: list[TokenItem]


def offboard(db: Database, scope: Scope, request: Offboarding, clock: Clock) -> Offboarded:
    org_id, person = scope.administered(request.org_id), request.account_id
    check_name("account_id", person)
    with db.write() as tx:
        refuse_erased(tx, org_id, [person])
        known = Names(tx, org_id, "account")
        if person not in known and not request.new:
            raise known.refusal(person, [each.id for each in known.match(person).nearest], IF_NEW)
        ended = end_access(tx, scope, org_id, person, clock)
        variants = [id_ for id_ in known.variants_of(person) if not is_offboarded(tx, org_id, id_)]
        if variants and not (request.new or any(structs.astuple(ended))):
            raise Conflict(
                f"account: {person!r} has nothing to end; did you mean {variants[0]!r}? If not, "
                "add --new, or send new as true."
            )
        counts = {name: getattr(ended, name) for name in ("keys", "tokens", "sign_ins")}
        record_change(tx, scope, org_id, "account.offboard", person, **counts)
    return ended


def end_access(tx: Transaction, scope: Scope, org_id: str, person: str, clock: Clock) -> Offboarded:
    store_changes(tx, scope, org_id, Changes([Change("account", person, deleted=True)]), clock)
    note_new_policy(tx)
    now_ms = clock()
    owned = keys_of(tx, org_id, [person], now_ms)
    issued = keys_with_ids(tx, org_id, owned)
    for row in issued:
        if not row.revoked_ms:
            revoke(tx, scope, row, person, now_ms)
    others = owned - {row.key_id for row in issued}
    token_ids, to_rotate = end_tokens_of(tx, org_id, person, now_ms)
    return Offboarded(
        sum(is_live(row, now_ms) for row in issued),
        len(token_ids),
        end_sign_ins_of(tx, org_id, person, token_ids, owned, now_ms),
        sorted(others),
        [token for token in to_rotate if scope.org_or_all(None) in (None, token.org_id)],
    )
