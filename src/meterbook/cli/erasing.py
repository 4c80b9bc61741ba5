"""`erase`."""

from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Org


@routed()
def erase(
    api: Api,
    account: Annotated[str, typer.Argument(help="The person's account.")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it. It cannot be undone.")] = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Remove a person from all that is kept. Their money stays, under an anonymous id."""
    from meterbook.cli.issuing import print_what_is_left
    from meterbook.cli.output import count, print_json, printable
    from meterbook.core.money import from_micros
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
    print_what_is_left(result.other_keys, result.tokens_to_rotate)
    print(
        "Older backups and proxies' WALs still hold them."
        + " These are known:" * bool(result.backups)
    )
    for backup in result.backups:
        print(f"  {printable(backup)}")
    if not commit:
        print("Nothing has changed. To erase them for good, add --commit.")
