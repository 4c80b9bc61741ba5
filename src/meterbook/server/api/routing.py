"""Declares routes. A handler's annotations say how to read its input and describe its output.

A handler is a plain function that runs in a thread. After `context` it may take `params` (a Struct,
from the query string), `body` (a Struct, from JSON; or bytes), and the names in its path.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from meterbook.core.events.batch import BATCH_BYTES_MAX
from meterbook.core.scope import Kind
from meterbook.reports.exports.formats import MEDIA_TYPES, Format

if TYPE_CHECKING:
    from starlette.responses import Response

# For a route whose errors have another shape. It is told the content type of the request.
Refuse = Callable[[Exception, str], "Response"]
Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[..., Any]
    node_role: str
    roles: tuple[Kind, ...]
    status: int
    params_type: Any
    body_type: Any
    documented_body: Any
    answer_type: Any
    # Of the answers that are not JSON.
    media_types: tuple[str, ...]
    body_bytes_max: int
    refuse: Refuse | None

    @property
    def path_names(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)


@dataclass
class Router:
    """The routes that nodes with one role serve."""

    node_role: str
    routes: list[Route] = field(default_factory=list)

    def route(
        self,
        method: str,
        path: str,
        *roles: Kind,
        status: int = 200,
        documented_body: Any = None,
        documented_answer: Any = None,
        files: tuple[Format, ...] = (),
        media_types: tuple[str, ...] = (),
        body_bytes_max: int = BATCH_BYTES_MAX,
        refuse: Refuse | None = None,
    ) -> Callable[[Handler], Handler]:
        """Only `roles` may call the route.

        Others are refused before the body is read, and each operation checks the role again itself.
        """

        def add(handler: Handler) -> Handler:
            hints = get_type_hints(handler)
            others = (*media_types, *(MEDIA_TYPES[name] for name in files))
            self.routes.append(
                Route(
                    method=method,
                    path=path,
                    handler=handler,
                    node_role=self.node_role,
                    roles=roles,
                    status=status,
                    params_type=hints.get("params"),
                    body_type=hints.get("body"),
                    documented_body=documented_body or hints.get("body"),
                    answer_type=documented_answer or (NoneType if others else hints["return"]),
                    media_types=others,
                    body_bytes_max=body_bytes_max,
                    refuse=refuse,
                )
            )
            # A command names its route by the handler.
            vars(handler)["route"] = self.routes[-1]
            return handler

        return add
