"""`keys create`, `rotate` and `revoke`, and `offboard`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Json, Org, books, checked, micros_in, pairs, text
from meterbook.core.errors import BadInput

KeyId = Annotated[str, typer.Argument(metavar="ID", help="As `keys list --issued` shows it.")]


def create(
    account: Annotated[str | None, text("ID", "Its owner.")] = None,
    staff: Annotated[
        Path | None, text("FILE", "One for each row that has none: id, and perhaps name and team.")
    ] = None,
    name: Annotated[str | None, text("TEXT", "To know it by.")] = None,
    cap: Annotated[
        str | None, text("AMOUNT", "Refuse it once it has spent this much in a month.")
    ] = None,
    expires: Annotated[str | None, text("TIME", "When it stops working.")] = None,
    model: Annotated[list[str] | None, text("GLOB", "Only these models. Can be repeated.")] = None,
    upstream: Annotated[list[str] | None, text("NAME", "Only these. Can be repeated.")] = None,
    project: Annotated[str | None, text("NAME", "The project of all its calls.")] = None,
    tag: Annotated[list[str] | None, text("NAME=VALUE", "A tag on all its calls.")] = None,
    rpm: Annotated[int | None, text("N", "Requests a minute.")] = None,
    tpm: Annotated[int | None, text("N", "Tokens a minute.")] = None,
    max_parallel: Annotated[int | None, text("N", "Calls at once.")] = None,
    org: Org = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Issue a key, and print it this once."""
    from meterbook.books.admin.budgets import BudgetRequest, set_budget
    from meterbook.books.admin.issuing import KeyRequest, issue_for_staff, issue_key
    from meterbook.cli.output import print_json, print_table
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.importing.directory_file import read_directory_file

    if (account is None) == (staff is None):
        raise BadInput("give either --account or --staff")
    cap_micros = None if cap is None else micros_in("--cap", cap)
    request = checked(
        KeyRequest,
        account_id="each" if account is None else account,
        org_id=org,
        name=name,
        expires_at=expires,
        models=model,
        upstreams=upstream,
        project=project,
        tags={name: values[-1] for name, values in pairs("--tag", tag).items()} or None,
        rpm=rpm,
        tpm=tpm,
        max_parallel=max_parallel,
    )
    with books(data, database) as db:
        page = staff and issue_for_staff(db, SERVICE, read_directory_file(staff), request, now_ms)
        made = page.items if page else [issue_key(db, SERVICE, request, now_ms)]
        for key in made if cap_micros is not None else ():
            budget = BudgetRequest(
                period="month",
                action="block",
                limit_micros=cap_micros,
                where={"key": [key.id]},
                org_id=org,
            )
            set_budget(db, SERVICE, f"cap-{key.id}", budget)
    if json:
        print_json(page or made[0])
    elif not staff:
        _show(made[0].id, made[0].token)
    elif made:
        print_table("Account|Id|Key", [(key.account_id, key.id, key.token) for key in made])
    else:
        print("Everyone in the file has a key already.")


def rotate(key_id: KeyId, json: Json = False, data: Data = None, database: Database = None) -> None:
    """Give a key a new token. The old one stops working."""
    from meterbook.books.admin.issuing import rotate_key
    from meterbook.cli.output import print_json
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        key = rotate_key(db, SERVICE, None, key_id)
    if json:
        print_json(key)
    else:
        _show(key.id, key.token)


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
    org: Org = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """End a person's keys, tokens and sign-ins. Their history stays."""
    from meterbook.books.admin import issuing
    from meterbook.cli.output import count, print_json
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    with books(data, database) as db:
        ended = issuing.offboard(
            db, SERVICE, checked(issuing.Offboarding, account_id=account, org_id=org), now_ms
        )
    if json:
        print_json(ended)
    else:
        print(
            f"Ended {count(ended.keys, 'key')}, {count(ended.tokens, 'token')} and "
            f"{count(ended.sign_ins, 'sign-in')}."
        )


def list_issued(
    org: str | None, limit: int, json: bool, data: str | None, database: str | None
) -> None:
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.reports.stats.issued_keys import list_keys

    with books(data, database) as db:
        page = collect(lambda paging: list_keys(db, SERVICE, org, paging, now_ms()), limit)
    headings = "Id|Account|Name|State|Last used|Expires"
    print_page(
        page,
        json,
        headings,
        lambda k: (k.id, k.account_id, k.name, k.state, k.last_used_at, k.expires_at),
    )


def _show(key_id: str, token: str) -> None:
    print(f"This is {key_id}. Keep the key: it cannot be shown again.", file=sys.stderr)
    print(token)
