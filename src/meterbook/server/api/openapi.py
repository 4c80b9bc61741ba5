"""The OpenAPI document, made from the same types that read requests and write answers."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec

from meterbook.core.tags import SESSION
from meterbook.reports.stats.query import NAMES
from meterbook.server.api.answers import STATUSES, ErrorBody
from meterbook.server.api.routing import Route

Json = dict[str, Any]

_FILTER = {"type": "array", "items": {"type": "string", "maxLength": 255}}


def openapi_document(routes: Sequence[Route]) -> Json:
    used = [
        t for r in routes for t in (r.documented_body, r.answer_type) if t not in (None, NoneType)
    ]
    types = list(dict.fromkeys([ErrorBody, *used]))
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    content = {t: {"application/json": {"schema": s}} for t, s in zip(types, schemas, strict=True)}
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, content)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Meterbook", "version": version("meterbook")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, content: dict[Any, Json]) -> Json:
    success: Json = {"description": "Done"}
    files: Json = {each.partition(";")[0]: {} for each in route.media_types}
    if answers := content.get(route.answer_type, {}) | files:
        success["content"] = answers
    errors = content[route.answer_type if route.refuse else ErrorBody]
    failures = {
        str(status): {"description": error.__name__, "content": errors}
        for error, status in STATUSES.items()
    }
    empty = {"204": {"description": "Nothing new"}} if route.path.startswith("/v1/proxy/") else {}
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": inspect.getdoc(route.handler),
        "description": f"Roles: {', '.join(('service', *route.roles))}.",
        "parameters": _parameters(route),
        "responses": {str(route.status): success, **empty, **failures},
    }
    if route.documented_body:
        operation["requestBody"] = {"required": True, "content": content[route.documented_body]}
    return operation


def _parameters(route: Route) -> list[Json]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in route.path_names
    ]
    if route.params_type is None:
        return parameters
    _, components = msgspec.json.schema_components([route.params_type])
    described = components[route.params_type.__name__]
    fields: Json = described["properties"]
    if fields.pop("filters", None):
        fields |= dict.fromkeys((*NAMES, SESSION), _FILTER)
    for name, schema in fields.items():
        # A parameter can be left out, but it can never be null.
        given = next((s for s in schema.get("anyOf", ()) if s.get("type") != "null"), schema)
        required = name in described.get("required", ())
        parameters.append({"name": name, "in": "query", "required": required, "schema": given})
    return parameters
