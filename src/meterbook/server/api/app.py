"""The application: authenticates, reads the input, and runs each handler off the event loop."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

from anyio import CapacityLimiter, to_thread
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from meterbook.reports.exports.formats import File
from meterbook.server.api import (
    admin_routes,
    control_routes,
    file_routes,
    ingest_routes,
    month_end_routes,
    name_routes,
    pages,
    proxy_routes,
    read_routes,
    source_routes,
    status_routes,
    ui_routes,
)
from meterbook.server.api.admission import Bodies
from meterbook.server.api.answers import (
    ErrorBody,
    Lingering,
    error_response,
    file_response,
    json_response,
)
from meterbook.server.api.inputs import read_body, read_params
from meterbook.server.api.node import Context, Node
from meterbook.server.api.openapi import openapi_document
from meterbook.server.api.routing import Route
from meterbook.server.api.sign_in import SignIn, scope_of
from meterbook.server.api.single_sign_on import SingleSignOn

ROUTES = [
    route
    for part in (
        ingest_routes,
        source_routes,
        read_routes,
        file_routes,
        admin_routes,
        month_end_routes,
        control_routes,
        name_routes,
        proxy_routes,
        ui_routes,
    )
    for route in part.router.routes
]
# Each role has threads of its own, so that slow queries cannot use up those that ingest needs.
_THREADS = {"collector": 4, "query": 8}

Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(node: Node) -> Starlette:
    served = [route for route in ROUTES if route.node_role in node.settings.node_roles()]
    limiters = {role: CapacityLimiter(count) for role, count in _THREADS.items()}
    bodies = Bodies(node.settings.request_seconds_max)
    by_path: dict[str, dict[str, Endpoint]] = {}
    for route in served:
        endpoint = _endpoint(node, route, limiters[route.node_role], bodies)
        by_path.setdefault(route.path, {})[route.method] = endpoint
    if "query" in node.settings.node_roles():
        sign_in = SignIn(node, bodies)
        sso = SingleSignOn(node)
        by_path |= {
            "/ui/session": {"GET": sign_in.check, "POST": sign_in.begin, "DELETE": sign_in.end},
            "/ui/sso": {"GET": sso.begin},
            "/ui/sso/callback": {"GET": sso.finish},
            "/ui/sso/offered": {"GET": sso.is_offered},
            "/": {"GET": pages.index},
            "/assets/{name}": {"GET": pages.asset},
        }
    public = [route for route in served if route.path.startswith("/v1/")]
    document = cache(partial(openapi_document, public))
    app = Starlette(
        routes=[
            *(_by_method(path, endpoints) for path, endpoints in by_path.items()),
            routing.Route("/openapi.json", lambda _: json_response(document())),
            routing.Route("/health", lambda _: status_routes.health(node)),
            routing.Route("/ready", lambda _: status_routes.ready(node)),
            routing.Route("/metrics", lambda _: status_routes.metrics(node)),
            routing.Route("/internal/canary-check", partial(status_routes.canary, node)),
        ],
        exception_handlers={HTTPException: _no_such_route},
    )
    app.router.redirect_slashes = False
    return app


def _by_method(path: str, endpoints: dict[str, Endpoint]) -> routing.Route:
    async def dispatch(request: Request) -> Response:
        return await endpoints["GET" if request.method == "HEAD" else request.method](request)

    return routing.Route(path, dispatch, methods=list(endpoints))


def _endpoint(node: Node, route: Route, limiter: CapacityLimiter, bodies: Bodies) -> Endpoint:
    def answer(context: Context, request: Request, body: bytes) -> Response:
        arguments: dict[str, Any] = dict(request.path_params)
        params = read_params(request.query_params.multi_items(), route.params_type)
        if route.params_type:
            arguments["params"] = params
        if route.body_type:
            encoding = request.headers.get("content-encoding", "")
            arguments["body"] = read_body(body, encoding, route.body_type, route.body_bytes_max)
        result = route.handler(context, **arguments)
        if isinstance(result, File):
            return file_response(result, limiter)
        return result if isinstance(result, Response) else json_response(result, route.status)

    async def endpoint(request: Request) -> Response:
        is_received, content_type = not route.body_type, request.headers.get("content-type", "")
        try:
            scope = await to_thread.run_sync(scope_of, node, request)
            scope.require(*route.roles)
            receiving = bodies.receive(request, route.body_bytes_max)
            async with receiving if route.body_type else nullcontext(b"") as body:
                context, is_received = Context(node, scope, content_type), True
                return await to_thread.run_sync(answer, context, request, body, limiter=limiter)
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            response = (
                route.refuse(error, content_type)
                if route.refuse
                else error_response(error, route.path)
            )
            return response if is_received else Lingering(response)

    return endpoint


async def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if error.status_code != 405:
        return json_response(ErrorBody("NOT_FOUND", "this node has no such route"), 404)
    response = json_response(ErrorBody("METHOD_NOT_ALLOWED", "the route has no such method"), 405)
    response.headers.update(error.headers or {})
    return response
