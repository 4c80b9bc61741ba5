"""Prints everything that the installed Meterbook offers to programs, one item on each line.

It runs under released versions too, so it finds what it needs by name and not by module.
"""

import pkgutil
from importlib import import_module
from typing import get_args

import msgspec
import typer

import meterbook

MODULES = [
    import_module(module.name)
    for module in pkgutil.walk_packages(meterbook.__path__, "meterbook.")
    if "__main__" not in module.name and ".migrations" not in module.name
]


def find(name):
    return next(vars(module)[name] for module in MODULES if name in vars(module))


def choices(kind):
    if isinstance(kind, str):
        return [kind]
    return [word for inner in get_args(kind) for word in choices(inner)]


def commands(command, path):
    yield path
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag}"
            yield from (f"{path} {flag} {c}" for c in choices(parameter.type_descriptor.annotation))
        if parameter.required:
            yield f"required {path} {parameter.opts[0]}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def fields(schema, named, path, is_input):
    """Every field and every allowed word in a JSON schema."""
    yield path
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path} = {word}" for word in schema.get("enum", ()))
    if is_input:
        yield from (f"required {path} {name}" for name in schema.get("required", ()))
    for name, inner in schema.get("properties", {}).items():
        yield from fields(inner, named, f"{path} {name}", is_input)
    for inner in (
        *schema.get("anyOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if isinstance(inner, dict):
            yield from fields(inner, named, path, is_input)


def routes():
    document = find("openapi_document")([r for r in find("ROUTES") if r.path.startswith("/v1/")])
    document = msgspec.json.decode(msgspec.json.encode(document))
    named = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            for parameter in operation.get("parameters", ()):
                yield from fields(parameter["schema"], named, f"{route} ?{parameter['name']}", True)
                if parameter.get("required"):
                    yield f"required {route} ?{parameter['name']}"
            parts = {"body": operation.get("requestBody", {}), **operation["responses"]}
            for part, described in parts.items():
                for kind, content in described.get("content", {}).items():
                    schema = content.get("schema", {})
                    yield from fields(schema, named, f"{route} {part} {kind}", part == "body")


def settings():
    for name in ("Settings", "Config"):
        schema = msgspec.json.schema(find(name))
        yield from fields(schema, schema["$defs"], name, True)


app = import_module("meterbook.cli.main").app
print(*commands(typer.main.get_command(app), "meterbook"), *routes(), *settings(), sep="\n")
