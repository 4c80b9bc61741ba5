"""Asks the server for the policy and for the budgets' spend, over HTTP."""

from collections.abc import Callable

import msgspec
from aiohttp import ClientError, ClientSession, ClientTimeout

from meterbook.core.budgets.policy import ObjectNote, ObjectReport, OrgSpend, Report
from meterbook.core.errors import Forbidden, Unavailable
from meterbook.proxy.config import Events

_TIMEOUT = ClientTimeout(total=60, connect=2)
_decode_spend = msgspec.json.Decoder(dict[str, OrgSpend]).decode
_decode_notes = msgspec.json.Decoder(list[ObjectNote]).decode


class ServerLink:
    def __init__(self, session: ClientSession, events: Callable[[], Events]) -> None:
        """`events` gives the server's present address and token."""
        self._session, self._events = session, events

    async def policy(self, unless_version: str) -> bytes | None:
        return await self._ask(
            "GET", "policy" + (f"?unless={unless_version}" if unless_version else "")
        )

    async def spend(self, report: Report) -> dict[str, OrgSpend] | None:
        content = await self._ask("POST", "spend", msgspec.json.encode(report))
        return _decode_spend(content) if content else None

    async def objects(self, report: ObjectReport) -> list[ObjectNote]:
        try:
            return _decode_notes(
                await self._ask("POST", "objects", msgspec.json.encode(report)) or b""
            )
        except msgspec.DecodeError:
            raise Unavailable("the answer was not a server's; check collector_url") from None

    async def _ask(self, method: str, what: str, body: bytes | None = None) -> bytes | None:
        events = self._events()
        url = f"{events.collector_url.rstrip('/')}/v1/proxy/{what}"
        headers = {
            "Authorization": f"Bearer {events.collector_token}",
            "Content-Type": "application/json",
        }
        try:
            async with self._session.request(
                method, url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as answer:
                if answer.status in (401, 403):
                    raise Forbidden(
                        f"the server answered {answer.status}; collector_token needs the role proxy"
                    )
                if answer.status not in (200, 204):
                    raise Unavailable(f"the server answered {answer.status}")
                return await answer.read() or None
        except (ClientError, TimeoutError, ValueError) as error:
            raise Unavailable(f"the server cannot be reached: {type(error).__name__}") from None
