"""Requests that put a provider's stored objects to use, and replies that describe a new one."""

import re
from itertools import islice
from typing import Any

from msgspec import Struct

from meterbook.protocols.body import Body
from meterbook.protocols.lenient import at, items, lenient_decoder, name_in
from meterbook.protocols.reader import Reader
from meterbook.protocols.request import RequestFields


class _Request(Struct):
    input_file_id: Any = None
    file_id: Any = None
    file_ids: Any = None
    files: Any = None
    endpoint: Any = None


class _Reply(Struct):
    id: Any = None
    file: Any = None
    error: Any = None


_decode_request, _decode_reply = lenient_decoder(_Request), lenient_decoder(_Reply)


def read_files_used(body: Body) -> RequestFields:
    """Whatever stands where an id belongs is taken as one, and so is nobody's if it is no id."""
    request = _decode_request(body) or _Request()
    named = [request.input_file_id, request.file_id]
    for listed in (request.file_ids, request.files):
        named += [at(each, "file_id") or each for each in items(listed) or [listed or None]]
    files = tuple(dict.fromkeys(str(each) for each in named if each is not None))
    return RequestFields(files=files, batch_path=name_in(request.endpoint))


def read_nothing(body: Body) -> RequestFields:
    return RequestFields()


class ObjectReader(Reader):
    """An upload that is completed has the new file inside it."""

    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        reply = _decode_reply(document) or _Reply()
        self.note_error(reply.error)
        self.made_id = name_in(at(reply.file, "id") or reply.id)
        return False


_KINDS = {
    b"previous_response_id": "response",
    b"previous_interaction_id": "response",
    b"conversation": "conversation",
    b"file_id": "file",
    b"file_ids": "file",
    b"vector_store_ids": "vector_store",
}
_NAMED = re.compile(
    rb'"(%b)"\s*:\s*(?:\[\s*|\{\s*"id"\s*:\s*)?"([\w.-]{1,255})"' % b"|".join(_KINDS)
)
_NAMED_MAX = 8


def objects_named(body: Body) -> list[tuple[str, str]]:
    """The kinds and ids of the first stored objects that a generation builds on."""
    found = islice(_NAMED.finditer(body), _NAMED_MAX)
    return [(_KINDS[bytes(each[1])], each[2].decode()) for each in found]
