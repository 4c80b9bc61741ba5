"""`erase`."""

from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Json, Org, checked


def erase(
    account: Annotated[str, typer.Argument(help="The person's account.")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it. It cannot be undone.")] = False,
    org: Org = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Remove a person from all that is kept. Their money stays, under an anonymous id."""
    from meterbook.cli.issuing import print_what_is_left
    from meterbook.cli.output import count, print_json, printable
    from meterbook.core.money import from_micros
    from meterbook.core.scope import SERVICE
    from meterbook.core.system.settings import load_settings
    from meterbook.core.times import now_ms
    from meterbook.ops.erasing import erasure
    from meterbook.ops.opening import check_segment_folder, open_books

    request = checked(erasure.Erasure, account_id=account, org_id=org, commit=commit)
    settings = load_settings(data=data, database=database)
    with open_books(settings, may_begin=False) as db:
        check_segment_folder(db, settings)
        result = erasure.erase(db, settings, SERVICE, request, now_ms)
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
