"""`offboard` and `erase`."""

from typing import TYPE_CHECKING, Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, New, Org
from meterbook.cli.output import count, label, print_json, printable
from meterbook.core.money import from_micros

if TYPE_CHECKING:
    from meterbook.books.access.tokens import TokenItem


@routed()
def offboard(
    api: Api,
    account: Annotated[str, typer.Argument(help="The person's account.")],
    new: New = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """End a person's keys, tokens and sign-ins. Their history stays."""
    from meterbook.server.api import control_routes

    owner = api.id(org, "account", account, new)
    ended = api.call(control_routes.offboard, account_id=owner, org_id=org, new=new)
    if json:
        print_json(ended)
        return
    print(
        f"Ended {count(ended.keys, 'key')}, {count(ended.tokens, 'token')} and "
        f"{count(ended.sign_ins, 'sign-in')}."
    )
    _print_what_is_left(ended.other_keys, ended.tokens_to_rotate)


@routed()
def erase(
    api: Api,
    account: Annotated[str, typer.Argument(help="The person's account.")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it. It cannot be undone.")] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Remove a person from all that is kept. Their money stays, under an anonymous id."""
    from meterbook.ops.opening import check_segment_folder
    from meterbook.server.api import control_routes

    if not api.to:
        check_segment_folder(api.here.db, api.settings)
    result = api.call(control_routes.erase, account_id=account, org_id=org, commit=commit)
    if json:
        print_json(result)
        return
    print(
        f"{'Erased' if commit else 'This would offboard and erase'} {printable(account)}, with the "
        f"raw events of {count(result.executions, 'execution')}, the names of "
        f"{count(result.keys, 'key')}, and {count(result.sessions, 'session')}, "
        f"{count(result.projects, 'project')} and {count(result.tag_values, 'tag value')} that "
        "nobody else has."
    )
    where = result.anonymous_id or "an anonymous id"
    print(
        f"Their spend of {from_micros(result.amount_micros):,f} stays in the books, under {where}."
    )
    _print_what_is_left(result.other_keys, result.tokens_to_rotate)
    print(
        "Older backups and proxies' WALs still hold them."
        + " These are known:" * bool(result.backups)
    )
    for backup in result.backups:
        print(f"  {printable(backup)}")
    if not commit:
        print("Nothing has changed. To erase them for good, add --commit.")


def _print_what_is_left(other_keys: list[str], tokens: "list[TokenItem]") -> None:

    for key in other_keys:
        shown = printable(label("key", key))
        print(f"Proxies now refuse the key {shown}. Revoke it where it was made, too.")
    for token in tokens:
        shown = printable(f"{token.id} ({token.label})" if token.label else token.id)
        print(f"The {token.role} token {shown} still works. Replace it, and then revoke it.")
