"""How a command calls its route: in this process on the books here, or over HTTP with `--to`."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from meterbook.cli.options import Data, Database, To, Token, books, checked, pairs
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.paging import PAGE_SIZE_MAX, Page
from meterbook.core.scope import SERVICE
from meterbook.core.times import now_ms

if TYPE_CHECKING:
    from meterbook.books.owners.directory import Change
    from meterbook.core.system.settings import Settings
    from meterbook.server.api.node import Context
    from meterbook.server.api.routing import Route
    from meterbook.transport.remote import Remote

Answer = TypeVar("Answer")
Item = TypeVar("Item")
Command = Callable[..., None]
Begins = bool | Literal["if named"]

_PLACE = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
    for name, option in {"to": To, "token": Token, "data": Data, "database": Database}.items()
]


def routed(begins: Begins = False) -> Callable[[Command], Command]:
    """Give a command the options that say where the books are, and pass it an `Api` first.

    Where there are no books, only a command that `begins` them goes on. One that is of use only
    to a server does so `if named`: not in the default folder, where `--to` was likely forgotten.
    """

    def add_options(command: Command) -> Command:
        @wraps(command)
        def run(**options: Any) -> None:
            with Api(begins, *(options.pop(each.name) for each in _PLACE)) as api:
                command(api, **options)

        shown = [*list(inspect.signature(command).parameters.values())[1:], *_PLACE]
        run.__annotations__ = {each.name: each.annotation for each in shown}
        cast(Any, run).__signature__ = inspect.Signature(shown)
        return run

    return add_options


def server_named(to: str | None, *local_flags: str | None) -> str | None:
    """A flag that names the books here wins over METERBOOK_TO, as flags do over the environment."""
    if to == "":
        raise BadInput("--to: is empty")
    return to or (None if any(local_flags) else os.environ.get("METERBOOK_TO") or None)


class Api(ExitStack):
    """A route is named by its handler. Nothing is opened before the first call."""

    def __init__(
        self, begins: Begins, to: str | None, token: str | None, data: str | None, url: str | None
    ) -> None:
        super().__init__()
        self.to, self.data, self.database = server_named(to, data, url), data, url
        self._begins, self.token = begins, token or ""
        if self.to and not token:
            raise BadInput("--to: needs --token, or METERBOOK_TOKEN")

    @cached_property
    def settings(self) -> "Settings":
        from meterbook.core.system.settings import load_settings

        return load_settings(data=self.data, database=self.database)

    @cached_property
    def here(self) -> "Context":
        """The books on this machine, for what a command does beside its route when `to` is None."""
        from meterbook.core.system.settings import default_folder
        from meterbook.ops.opening import NoBooks
        from meterbook.server.api.node import Context, Node

        is_named = self.settings.database or self.settings.data != default_folder()
        may_begin = bool(is_named if self._begins == "if named" else self._begins)
        try:
            db = self.enter_context(books(self.data, self.database, may_begin))
        except NoBooks as error:
            raise NoBooks(f"{error}. For a server's books, give --to") from None
        return Context(Node(db, self.settings, now_ms), SERVICE)

    @cached_property
    def remote(self) -> "Remote":
        from meterbook.transport.remote import Remote

        return Remote(self.to or "", self.token)

    def call(
        self, handler: Callable[..., Answer], *path: str, body: object = None, **fields: object
    ) -> Answer:
        """`fields` that are not None make up the route's body, or else its parameters."""
        route: Route = cast(Any, handler).route
        arguments: dict[str, Any] = dict(zip(route.path_names, path, strict=True))
        if route.body_type and body is None:
            body, fields = checked(route.body_type, **fields), {}
        if route.body_type:
            arguments["body"] = body
        if route.params_type:
            arguments["params"] = checked(route.params_type, **fields)
        if not self.to:
            return handler(self.here, **arguments)
        from meterbook.server.api.calling import call_over_http

        return cast(Answer, call_over_http(self.remote, route, arguments))

    def catch_up(self) -> None:
        """Do what a server does by itself, since none may be running on the books here."""
        if not self.to:
            from meterbook.books.projector.worker import project_all
            from meterbook.ops.pipeline.folding import fold_all

            project_all(self.here.db, self.here.node.clock)
            fold_all(self.here.db, self.here.node.clock)

    def steps(
        self, handler: Callable[..., Answer], *path: str, **fields: object
    ) -> Iterator[Answer]:
        """Call a route again with each `next_cursor` that it gives."""
        cursor = None
        while True:
            yield (answer := self.call(handler, *path, cursor=cursor, **fields))
            if (cursor := cast(Any, answer).next_cursor) is None:
                return

    def collect(
        self, handler: Callable[..., Page[Item]], limit: int, **fields: object
    ) -> Page[Item]:
        """Up to `limit` items of a list, from as many pages as that takes."""

        whole = self.call(handler, limit=min(limit, PAGE_SIZE_MAX), **fields)
        while whole.next_cursor and (wanted := min(limit - len(whole.items), PAGE_SIZE_MAX)) > 0:
            page = self.call(handler, limit=wanted, cursor=whole.next_cursor, **fields)
            whole.items += page.items
            whole.next_cursor = page.next_cursor
        return whole

    def ids(
        self, org: str | None, kind: str, texts: Sequence[str], new: bool | None = None, **how: bool
    ) -> list[str]:
        """The ids that typed names stand for. `new` is the command's `--new`, if it has one."""
        if not any(texts):
            return list(texts)
        from meterbook.server.api.name_routes import find_ids

        try:
            return self.call(find_ids, org_id=org, kind=kind, texts=list(texts), new=new, **how)
        except Forbidden:
            # Whoever may not see the org's names gives ids, which the route itself then judges.
            return list(texts)

    def id(
        self, org: str | None, kind: str, text: str | None, new: bool | None = None, **how: bool
    ) -> str | None:
        return text and self.ids(org, kind, [text], new, **how)[0]

    def filters(
        self, org: str | None, where: list[str] | None, new: bool | None = None
    ) -> dict[str, list[str]]:
        return {name: self.ids(org, name, of, new) for name, of in pairs("--where", where).items()}

    def rows_with_ids(self, org: str | None, rows: "list[Change]", new: bool) -> "list[Change]":
        """The rows of a file of names and teams hold ids, and never display names."""
        for kind in dict.fromkeys(row.kind for row in rows):
            own = [row for row in rows if row.kind == kind]
            ids = self.ids(org, kind, [row.id for row in own], new, in_file=True)
            for row, id_ in zip(own, ids, strict=True):
                row.id = id_
        self.ids(org, "team", [row.team for row in rows if row.team], new, in_file=True)
        return rows
