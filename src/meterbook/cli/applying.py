"""`apply`."""

from pathlib import Path
from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, New, Org
from meterbook.cli.output import count, print_json, printable
from meterbook.core.errors import BadInput


@routed(begins="if named")
def apply(
    api: Api,
    file: Annotated[Path, typer.Argument(help="YAML. ${NAME} is read from the environment.")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it. Default: a preview.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove what the file's sections do not list.")
    ] = False,
    new: New = False,
    org: Org = None,
    json: Json = False,
) -> None:
    """Make people, budgets and prices agree with a file."""
    from msgspec import structs
    from msgspec.json import encode

    from meterbook.core.converting import check_struct, convert_settings
    from meterbook.core.system.yaml_file import expand_variables, parse_yaml
    from meterbook.ops.applying import Application, SettingsFile
    from meterbook.server.api.control_routes import apply_settings

    try:
        content, mistake = parse_yaml(file, keeps_blanks=True)
        if mistake or not isinstance(content, dict):
            raise BadInput(mistake or "must have sections, such as `budgets:`")
        names = [name for name in content if not str(name).startswith("x-")]
        content = {name: [] if content[name] is None else content[name] for name in names}
        sections = structs.asdict(convert_settings(content, SettingsFile, expand_variables))
        check_struct(
            request := Application(org_id=org, commit=commit, prune=prune, new=new, **sections)
        )
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    applied = api.call(apply_settings, body=request)
    if json:
        print_json(applied)
        return
    for each in applied.differences:
        of_org = f" (org {each.org_id})" * (each.org_id not in ("", "default"))
        print(printable(f"{each.action} {each.section}: {each.id}{of_org}"))
        for name, pair in each.fields.items():
            shown = {"add": pair[1:], "change": pair, "remove": ()}[each.action]
            if values := " -> ".join(encode(value).decode() for value in shown):
                print(printable(f"    {name}: {values}"))
    for channel_id, secret in applied.secrets.items():
        print(printable(f"The secret of the channel {channel_id}, shown this once: {secret}"))
    changes = count(len(applied.differences), "change")
    if not applied.differences:
        print("The books agree with the file. Nothing to change.")
    else:
        print(
            f"Made {changes}." if commit else f"This would make {changes}. To do it, add --commit."
        )
    if applied.kept:
        print(f"Kept {count(applied.kept, 'item')} that the file does not list. See --prune.")
