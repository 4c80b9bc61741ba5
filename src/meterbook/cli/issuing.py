"""`keys create`, `edit`, `rotate` and `revoke`, and `offboard`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meterbook.cli.options import (
    Data,
    Database,
    Json,
    New,
    Org,
    books,
    checked,
    micros_in,
    pairs,
    text,
)
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.books.access.tokens import TokenItem
    from meterbook.books.admin.issuing import NewKey, StaffKeys

KeyId = Annotated[str, typer.Argument(metavar="ID", help="As `keys list --issued` shows it.")]
KeyName = Annotated[str | None, text("TEXT", "To know it by.")]
Cap = Annotated[str | None, text("AMOUNT", "Refuse it once it has spent this much in a month.")]
Expires = Annotated[str | None, text("TIME", "When it stops working.")]
Models = Annotated[list[str] | None, text("GLOB", "Only these models. Can be repeated.")]
Upstreams = Annotated[list[str] | None, text("NAME", "Only these. Can be repeated.")]
Failover = Annotated[
    list[str] | None, text("UPSTREAM=SPARE", "Where a call goes if it fails. Can be repeated.")
]
Project = Annotated[str | None, text("NAME", "The project of all its calls.")]
Tags = Annotated[list[str] | None, text("NAME=VALUE", "A tag on all its calls.")]
Rpm = Annotated[int | None, text("N", "Requests a minute.")]
Tpm = Annotated[int | None, text("N", "Tokens a minute.")]
MaxParallel = Annotated[int | None, text("N", "Calls at once.")]
NamesAccounts = Annotated[
    bool, typer.Option("--names-accounts", help="Let each call name the account to bill.")
]

# The options that `create` and `edit` share, with the field of the API that each one sets.
_FIELDS = {
    "name": "name",
    "cap": "cap_micros",
    "expires": "expires_at",
    "model": "models",
    "upstream": "upstreams",
    "failover": "failover",
    "project": "project",
    "tag": "tags",
    "rpm": "rpm",
    "tpm": "tpm",
    "max_parallel": "max_parallel",
    "names_accounts": "names_accounts",
}


def create(
    context: typer.Context,
    account: Annotated[str | None, text("ID", "Its owner.")] = None,
    staff: Annotated[
        Path | None, text("FILE", "One for each row that has none: id, and perhaps name and team.")
    ] = None,
    name: KeyName = None,
    cap: Cap = None,
    expires: Expires = None,
    model: Models = None,
    upstream: Upstreams = None,
    failover: Failover = None,
    project: Project = None,
    tag: Tags = None,
    rpm: Rpm = None,
    tpm: Tpm = None,
    max_parallel: MaxParallel = None,
    names_accounts: NamesAccounts = False,
    new: New = False,
    org: Org = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Issue a key, and print it this once."""
    from meterbook.books.admin.issuing import KeyRequest, KeySettings, issue_for_staff, issue_key
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.importing.directory_file import read_directory_file
    from meterbook.ops.printed_ids import with_whole_ids

    if (account is None) == (staff is None):
        raise BadInput("give either --account or --staff")
    fields = _fields(context.params) | {"org_id": org}
    if staff:
        each, people = checked(KeySettings, **fields), read_directory_file(staff)
        with books(data, database) as db, _finishing() as ignore_interrupts:
            made = issue_for_staff(db, SERVICE, people, each, now_ms, new, ignore_interrupts)
            _show_all(made, json)
    else:
        request = checked(KeyRequest, account_id=account, **fields)
        with books(data, database) as db:
            request = with_whole_ids(db, org, request, new, introduces=True)
            _show(issue_key(db, SERVICE, request, now_ms), json)


def edit(
    context: typer.Context,
    key_id: KeyId,
    name: KeyName = None,
    cap: Cap = None,
    expires: Expires = None,
    model: Models = None,
    upstream: Upstreams = None,
    failover: Failover = None,
    project: Project = None,
    tag: Tags = None,
    rpm: Rpm = None,
    tpm: Tpm = None,
    max_parallel: MaxParallel = None,
    names_accounts: NamesAccounts = False,
    clear: Annotated[
        list[str] | None, text("OPTION", "Take away what it set, such as cap. Can be repeated.")
    ] = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Change a key's name, terms, expiry or cap. What is not given stays."""
    from meterbook.books.admin.issuing import KeyEdit, edit_key
    from meterbook.cli.output import print_json
    from meterbook.core.converting import convert
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.reports.stats.issued_keys import describe_key

    changes = _fields(context.params)
    for option in clear or ():
        if (field := _FIELDS.get(option.replace("-", "_"))) is None:
            raise BadInput(f"--clear: must be one of {', '.join(_FIELDS).replace('_', '-')}")
        if changes.get(field) is not None:
            raise BadInput(f"--{option}: is both given and cleared")
        changes[field] = None
    if not changes:
        raise BadInput("give an option to change, such as --cap")
    with books(data, database) as db:
        org_id = edit_key(db, SERVICE, key_id, convert(changes, KeyEdit), now_ms)
        if json:
            print_json(describe_key(db, SERVICE, org_id, key_id, now_ms()))
        else:
            print(f"Changed {key_id}.")


def rotate(
    key_id: KeyId,
    overlap: Annotated[
        str | None, text("DURATION", "How long the old token still works, such as 1h.")
    ] = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Give a key a new token. The old one stops working."""
    from meterbook.books.admin.issuing import Rotation, rotate_key
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    request = checked(Rotation, overlap=overlap)
    with books(data, database) as db:
        _show(rotate_key(db, SERVICE, key_id, request, now_ms()), json)


def revoke(key_id: KeyId, data: Data = None, database: Database = None) -> None:
    """Revoke a key, at every proxy."""
    from meterbook.books.admin.issuing import revoke_key
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    with books(data, database) as db:
        revoke_key(db, SERVICE, None, key_id, now_ms())
    print(f"Revoked {key_id}.")


def offboard(
    account: Annotated[str, typer.Argument(help="The person's account.")],
    new: New = False,
    org: Org = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """End a person's keys, tokens and sign-ins. Their history stays."""
    from meterbook.books.admin import offboarding
    from meterbook.cli.output import count, print_json
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids

    request = checked(offboarding.Offboarding, account_id=account, org_id=org, new=new)
    with books(data, database) as db:
        ended = offboarding.offboard(db, SERVICE, with_whole_ids(db, org, request, new), now_ms)
    if json:
        print_json(ended)
        return
    print(
        f"Ended {count(ended.keys, 'key')}, {count(ended.tokens, 'token')} and "
        f"{count(ended.sign_ins, 'sign-in')}."
    )
    print_what_is_left(ended.other_keys, ended.tokens_to_rotate)


def print_what_is_left(other_keys: list[str], tokens: "list[TokenItem]") -> None:
    from meterbook.cli.output import label, printable

    for key in other_keys:
        shown = printable(label("key", key))
        print(f"Proxies now refuse the key {shown}. Revoke it where it was made, too.")
    for token in tokens:
        shown = printable(f"{token.id} ({token.label})" if token.label else token.id)
        print(f"The {token.role} token {shown} still works. Replace it, and then revoke it.")


def list_issued(
    org: str | None, limit: int, json: bool, data: str | None, database: str | None
) -> None:
    from meterbook.cli.output import amount, collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.reports.stats.issued_keys import list_keys

    with books(data, database) as db:
        page = collect(lambda paging: list_keys(db, SERVICE, org, paging, now_ms()), limit)
    headings = "Id|Account|Name|State|Cap>|Last used|Expires"
    print_page(
        page,
        json,
        headings,
        lambda k: (
            *(k.id, k.account_id, k.name, k.state),
            None if k.cap_micros is None else amount(k.cap_micros),
            *(k.last_used_at, k.expires_at),
        ),
    )


def _fields(options: dict[str, Any]) -> dict[str, Any]:
    """The API's fields for those of the shared options that were given."""
    given = options | {
        "cap": None if options["cap"] is None else micros_in("--cap", options["cap"]),
        "model": list(options["model"] or ()) or None,
        "upstream": list(options["upstream"] or ()) or None,
        "failover": pairs("--failover", options["failover"]) or None,
        "tag": {name: all_[-1] for name, all_ in pairs("--tag", options["tag"]).items()} or None,
        "names_accounts": options["names_accounts"] or None,
    }
    return {field: given[name] for name, field in _FIELDS.items() if given[name] is not None}


@contextmanager
def _finishing() -> Iterator[Callable[[], object]]:
    """Gives a function after which Ctrl-C is ignored, or keys could be stored and never shown."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)
    finally:
        signal.signal(signal.SIGINT, handler)


def _show(key: "NewKey", as_json: bool) -> None:
    from meterbook.cli.output import print_json, printable

    if as_json:
        print_json(key)
    else:
        whose = printable(f"This is {key.id}. Its owner is {key.account_id}.")
        print(f"{whose} Keep the key: it cannot be shown again.", file=sys.stderr)
        print(key.token)


def _show_all(made: "StaffKeys", as_json: bool) -> None:
    from meterbook.cli.output import print_json, print_table, printable

    if as_json:
        print_json(made)
    elif made.items:
        print_table("Account|Id|Key", [(key.account_id, key.id, key.token) for key in made.items])
    else:
        print(f"Everyone {'else ' * bool(made.offboarded)}in the file has a key already.")
    sys.stdout.flush()
    for person in made.offboarded:
        print(printable(f"Skipped {person}, who is offboarded."), file=sys.stderr)
