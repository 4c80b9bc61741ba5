"""`keys`."""

import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    Json,
    Limit,
    New,
    Org,
    Reason,
    checked,
    group,
    micros_in,
    pairs,
    text,
)
from meterbook.cli.output import (
    amount,
    count,
    label,
    print_json,
    print_page,
    print_table,
    printable,
)
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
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

app = group("Issue keys for the proxy, and say who owns a key.")


@app.command()
@routed(begins="if named")
def create(
    api: Api,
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
) -> None:
    """Issue a key, and print it this once."""
    from meterbook.ops.importing.directory_file import read_directory_file
    from meterbook.server.api.control_routes import Staff, issue_key, issue_keys_for_people

    if (account is None) == (staff is None):
        raise BadInput("give either --account or --staff")
    fields = _fields(context.params) | {"org_id": org}
    if staff:
        request = checked(Staff, people=[], new=new, **fields)
        request.people = read_directory_file(staff)
        with _uninterrupted():
            _show_all(api.call(issue_keys_for_people, body=request), json)
    else:
        owner = api.id(org, "account", account, new, introduces=True)
        _show(api.call(issue_key, account_id=owner, **fields), json)


@app.command()
@routed()
def edit(
    api: Api,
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
) -> None:
    """Change a key's name, terms, expiry or cap. What is not given stays."""
    from meterbook.books.admin.issuing import KeyEdit
    from meterbook.core.converting import convert
    from meterbook.server.api.control_routes import edit_key

    changes = _fields(context.params)
    for option in clear or ():
        if (field := _FIELDS.get(option.replace("-", "_"))) is None:
            raise BadInput(f"--clear: must be one of {', '.join(_FIELDS).replace('_', '-')}")
        if changes.get(field) is not None:
            raise BadInput(f"--{option}: is both given and cleared")
        changes[field] = None
    if not changes:
        raise BadInput("give an option to change, such as --cap")
    edited = api.call(edit_key, key_id, body=convert(changes, KeyEdit))
    if json:
        print_json(edited)
    else:
        print(f"Changed {key_id}.")


@app.command()
@routed()
def rotate(
    api: Api,
    key_id: KeyId,
    overlap: Annotated[
        str | None, text("DURATION", "How long the old token still works, such as 1h.")
    ] = None,
    json: Json = False,
) -> None:
    """Give a key a new token. The old one stops working."""
    from meterbook.server.api.control_routes import rotate_key

    _show(api.call(rotate_key, key_id, body=b"", overlap=overlap), json)


@app.command()
@routed()
def revoke(api: Api, key_id: KeyId) -> None:
    """Revoke a key, at every proxy."""
    from meterbook.server.api.control_routes import revoke_key

    api.call(revoke_key, key_id)
    print(f"Revoked {key_id}.")


@app.command("list")
@routed()
def list_(
    api: Api,
    issued: Annotated[
        bool, typer.Option("--issued", help="Only the keys issued here, with their last use.")
    ] = False,
    org: Org = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """Show each key, and the accounts it is billed to. Covers all time."""
    from meterbook.cli.report import print_usage

    if issued:
        _list_issued(api, org, limit, json)
    else:
        ever = {"org_id": org, "start": "2000-01-01", "end": "9999-01-01"}
        print_usage(api, ever, "key,account", limit, json)


@app.command()
@routed()
def assign(
    api: Api,
    key: Annotated[str, typer.Argument(help="Its id as listed, its name, or the key itself.")],
    account: Annotated[str, text("ID", "Its owner.")],
    from_: Annotated[str, text("TIME", "From this time, or the beginning of this date.", "--from")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it.")] = False,
    new: New = False,
    org: Org = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Give a key an owner, and move its past spend there. Shows a preview."""

    from meterbook.books.admin.assigning import Assigned, Moved
    from meterbook.core.calendar import calendar_for
    from meterbook.server.api.admin_routes import assign_key

    # Checked here too, so that a refusal names the option, not the API's field.
    calendar_for("UTC").parse("--from", from_)
    # The key is found by rules of its own, since it may be given in the clear.
    account = api.ids(org, "account", [account], new, introduces=True)[0]
    executions, micros = Counter[str](), Counter[str]()
    for result in api.steps(
        assign_key,
        key=key,
        account_id=account,
        effective_from=from_,
        org_id=org,
        commit=commit,
        reason=reason,
    ):
        for part in result.moved:
            executions[part.from_account_id] += part.executions
            micros[part.from_account_id] += part.amount_micros
    if json:
        moved = [Moved(old, executions[old], micros[old]) for old in executions]
        print_json(Assigned(commit, result.key, moved, None, result.next_owner))
        return
    if executions:
        rows = [(label("account", old), n, amount(micros[old])) for old, n in executions.items()]
        print_table("From|Executions>|Amount>", rows)
    change = f"{amount(micros.total())} on {count(executions.total(), 'execution')} to {account}"
    done = f"Moved {change}, who is billed for this key from now on too."
    preview = f"This would move {change}, and bill later calls there."
    if later := result.next_owner:
        until = f"From {later.since:%Y-%m-%d %H:%M} UTC the key stays with {later.account_id}."
        done, preview = f"Moved {change}. {until}", f"This would move {change}. {until}"
    print(printable(done if commit else f"{preview} To do it, add --commit."))


def _list_issued(api: Api, org: str | None, limit: int, json: bool) -> None:
    from meterbook.server.api.control_routes import list_keys

    page = api.collect(list_keys, limit, org_id=org)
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
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C is ignored, or keys could be stored and never shown."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _show(key: "NewKey", as_json: bool) -> None:

    if as_json:
        print_json(key)
    else:
        whose = printable(f"This is {key.id}. Its owner is {key.account_id}.")
        print(f"{whose} Keep the key: it cannot be shown again.", file=sys.stderr)
        print(key.token)


def _show_all(made: "StaffKeys", as_json: bool) -> None:

    if as_json:
        print_json(made)
    elif made.items:
        print_table("Account|Id|Key", [(key.account_id, key.id, key.token) for key in made.items])
    else:
        print(f"Everyone {'else ' * bool(made.offboarded)}in the file has a key already.")
    sys.stdout.flush()
    for person in made.offboarded:
        print(printable(f"Skipped {person}, who is offboarded."), file=sys.stderr)
