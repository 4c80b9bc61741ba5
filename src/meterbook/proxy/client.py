"""Writes a reply to the client."""

from collections.abc import Callable

from aiohttp import ClientResponse, web
from aiohttp.http import HttpVersion11
from multidict import CIMultiDict

from meterbook.protocols.protocol import Refusal
from meterbook.proxy.headers import REQUEST_ID_HEADER, end_to_end
from meterbook.proxy.refusals import response_for

# The socket's buffer gets its own copy of what is written, so a large event goes out in parts.
_WRITE_BYTES_MAX = 2**18


class Client:
    def __init__(
        self, request: web.BaseRequest, request_id: str, on_leaving: Callable[[], None]
    ) -> None:
        self._request, self._request_id = request, request_id
        self.on_leaving: Callable[[], None] | None = on_leaving
        # None until the client's answer has been chosen. After that, no spare can be tried.
        self.response: web.StreamResponse | None = None
        self.has_left = False

    @property
    def is_connected(self) -> bool:
        return self._request.transport is not None and not self._request.transport.is_closing()

    def refuse(self, refusal: Refusal, protocol: str) -> None:
        self.response = response_for(refusal, protocol)
        self.response.headers[REQUEST_ID_HEADER] = self._request_id

    def answer_whole(self, reply: ClientResponse, is_rewritten: bool, body: bytes) -> None:
        headers = self._headers(reply, is_rewritten)
        self.response = web.Response(
            body=body, status=reply.status, reason=reply.reason, headers=headers
        )

    async def begin_stream(self, reply: ClientResponse, is_rewritten: bool) -> None:
        headers = self._headers(reply, is_rewritten)
        self.response = web.StreamResponse(
            status=reply.status, reason=reply.reason, headers=headers
        )
        if self._request.version < HttpVersion11:
            self.response.force_close()
        try:
            if not self.has_left:
                await self.response.prepare(self._request)
        except ConnectionError:
            self._note_leaving()

    async def send(self, piece: bytes) -> None:
        assert self.response is not None
        try:
            for start in range(0, 0 if self.has_left else len(piece), _WRITE_BYTES_MAX):
                await self.response.write(piece[start : start + _WRITE_BYTES_MAX])
        except ConnectionError:
            self._note_leaving()

    def cut_stream(self) -> None:
        """Close without sending the last chunk, which tells the client that the reply was cut."""
        if self._request.transport:
            self._request.transport.close()

    def _note_leaving(self) -> None:
        if self.on_leaving:
            self.on_leaving()

    def _headers(self, reply: ClientResponse, is_rewritten: bool) -> CIMultiDict[str]:
        headers = end_to_end(reply.headers)
        headers[REQUEST_ID_HEADER] = self._request_id
        if is_rewritten:
            headers.popall("content-length", None)
            headers.popall("content-encoding", None)
        return headers
