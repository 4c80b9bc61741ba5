"""Answers a list with the caller's own objects alone, read from the provider's pages."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from aiohttp import ClientSession, web
from msgspec import Raw, Struct
from msgspec.structs import replace
from multidict import CIMultiDictProxy

from meterbook.protocols.lenient import lenient_decoder, name_in
from meterbook.protocols.protocol import Refusal
from meterbook.protocols.registry import PROTOCOLS
from meterbook.proxy import refusals, upstream
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target

# Every provider allows pages of this size.
_PAGE_SIZE = 100
_PAGES_MAX, _PAGE_BYTES_MAX = 1_000, 64 * 2**20


class _Page(Struct):
    data: list[Raw]
    object: Any = None
    has_more: Any = None
    next_page: Any = None


class _Item(Struct):
    id: Any = None


_decode_page, _decode_item = lenient_decoder(_Page), lenient_decoder(_Item)


async def list_own(
    session: ClientSession,
    request: web.BaseRequest,
    info: RequestInfo,
    target: Target,
    own_among: Callable[[list[str]], Awaitable[set[str]]],
) -> bytes | web.Response | Refusal:
    """The list as JSON, or the provider's own refusal. Its cursors are the caller's own ids."""
    path, _, query = info.rest.partition("?")
    after_name = PROTOCOLS[target.upstream.protocol].after_parameter
    pairs = parse_qsl(query, keep_blank_values=True)
    given, paging = dict(pairs), ("limit", "page", "after", "after_id", "before", "before_id")
    limit = given.get("limit", "")
    wanted = int(limit) if limit.isdecimal() and len(limit) < 6 else info.route.list_size
    before, skipping = given.get("before") or given.get("before_id"), given.get("page")
    after = {name: given[name] for name in ("after", "after_id") if given.get(name)}
    # Each key may see objects of its own. Their lists are read as one, one after the other, and
    # a provider cannot be asked to begin after an id that is in another's list.
    target, *later = target.under_each_key()
    if later and after:
        skipping, after = next(iter(after.values())), {}
    headers, cursor = request.headers.copy(), after
    headers["Accept-Encoding"] = "identity"
    found, seen, has_read = dict[str, Raw](), set[str](), False
    for _ in range(_PAGES_MAX):
        asked = [pair for pair in pairs if pair[0] not in paging]
        asked += [("limit", str(max(wanted, _PAGE_SIZE))), *cursor.items()]
        of_page = replace(info, rest=f"{path}?{urlencode(asked)}", method="GET")
        async with await upstream.send(
            session, of_page, CIMultiDictProxy(headers), b"", target
        ) as reply:
            body = bytearray()
            while len(body) < _PAGE_BYTES_MAX and (chunk := await reply.content.readany()):
                body += chunk
        target.note_answer(reply.status, reply.headers)
        # What a dead key has made is out of reach, and must not hide the rest.
        is_dead = reply.status == 401 and (has_read or bool(later))
        if reply.status >= 400 and not is_dead:
            return web.Response(status=reply.status, body=body, content_type="application/json")
        if (page := _Page([], "list") if is_dead else _decode_page(body)) is None:
            break
        has_read = has_read or not is_dead
        items = {name_in((_decode_item(item) or _Item()).id): item for item in page.data}
        ids = [each for each in items if each not in seen]
        seen.update(ids)
        has_more = bool(ids and (page.has_more or page.next_page))
        if before in ids:
            ids, has_more, later = ids[: ids.index(before)], False, []
        if skipping:
            ids, skipping = (
                (ids[ids.index(skipping) + 1 :], None) if skipping in ids else ([], skipping)
            )
        own = await own_among(ids)
        found |= {each: items[each] for each in ids if each in own}
        if not (has_more or later) or (len(found) > wanted and not before):
            shown = (
                list(found)[len(found) - min(wanted, len(found)) :]
                if before
                else list(found)[:wanted]
            )
            return _as_json(page, {each: found[each] for each in shown}, len(shown) < len(found))
        if has_more:
            token = page.next_page if isinstance(page.next_page, str) else None
            cursor = {"page": token} if token else {after_name: next(reversed(items))}
        else:
            (target, *later), cursor = later, {}
    return refusals.UNLISTED


def _as_json(page: _Page, items: dict[str, Raw], has_more: bool) -> bytes:
    first, last = next(iter(items), None), next(reversed(items), None)
    return msgspec.json.encode(
        ({"object": name_in(page.object)} if page.object else {})
        | {"data": list(items.values()), "has_more": has_more, "first_id": first, "last_id": last}
        | {"next_page": last if has_more else None}
    )
