"""What the mock provider stores. Like a real one, it shows all of it to whoever has the key."""

import json
from dataclasses import replace

from aiohttp import web

from tests.support.provider import prices
from tests.support.provider.calls import Refused, new_id
from tests.support.provider.generations import chat_reply, message_reply
from tests.support.provider.reading import fields_of, number


def _found(call, object_id):
    if (found := call.provider.objects.get(str(object_id))) is None:
        raise Refused(404, "No such object")
    call.provider.touched.append(found["id"])
    return found


def _keep_file(call, content, purpose):
    if "anthropic-version" in call.headers:
        file = {"id": new_id("file_"), "type": "file", "size_bytes": len(content)}
    else:
        file = {"id": new_id("file-"), "object": "file", "bytes": len(content), "purpose": purpose}
    call.provider.contents[file["id"]] = content
    return call.provider.keep(file | {"filename": "a.jsonl"})


def _lines(documents):
    return "".join(json.dumps(each) + "\n" for each in documents).encode()


async def read(call):
    return web.json_response(_found(call, call.named["id"]))


async def delete(call):
    found = call.provider.objects.pop(_found(call, call.named["id"])["id"])
    return web.json_response({"id": found["id"], "deleted": True})


async def download(call):
    content = call.provider.contents[_found(call, call.named["id"])["id"]]
    if "Range" in call.headers:
        return web.Response(body=content[call.request.http_range], status=206)
    return web.Response(body=content)


async def inside(call):
    """Anything below an object, such as a vector store's files or a conversation's items."""
    _found(call, call.named["id"])
    _take_files(call)
    return web.json_response({"id": new_id("part_"), "data": [], "has_more": False})


def listing(kind):
    async def page(call):
        """Newest first. OpenAI pages with `after`, and Anthropic with `after_id`."""
        field = "type" if "anthropic-version" in call.headers else "object"
        found = [each for each in call.provider.objects.values() if each.get(field) == kind]
        found = found if call.query.get("order") == "asc" else found[::-1]
        if after := call.query.get("after") or call.query.get("after_id") or call.query.get("page"):
            found = found[found.index(_found(call, after)) + 1 :]
        data = found[: min(number(call.query.get("limit"), 20), 100)]
        first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
        more = {"has_more": len(found) > len(data), "first_id": first, "last_id": last}
        if field == "type":
            more["next_page"] = last if more["has_more"] else None
        return web.json_response({"object": "list", "data": data} | more)

    return page


async def new_file(call):
    file = _keep_file(call, call.fields.get("file", b""), call.fields.get("purpose"))
    return web.json_response(file)


async def new_upload(call):
    upload = {"id": new_id("upload_"), "object": "upload", "status": "pending"}
    return web.json_response(call.provider.keep(upload | {"purpose": call.fields.get("purpose")}))


async def new_part(call):
    part = {"id": new_id("part_"), "upload_id": _found(call, call.named["id"])["id"]}
    call.provider.contents[part["id"]] = call.fields["data"]
    return web.json_response(part | {"object": "upload.part"})


async def complete_upload(call):
    upload = _found(call, call.named["id"])
    content = b"".join(call.provider.contents[part] for part in call.fields["part_ids"])
    upload |= {"status": "completed", "file": _keep_file(call, content, upload["purpose"])}
    return web.json_response(upload)


def _take_files(call):
    asked = call.fields
    nested = [each["file_id"] for each in asked.get("files", ())]
    for file_id in filter(None, [asked.get("file_id"), *asked.get("file_ids", ()), *nested]):
        _found(call, file_id)


async def new_vector_store(call):
    _take_files(call)
    return web.json_response(call.provider.keep({"id": new_id("vs_"), "object": "vector_store"}))


async def new_conversation(call):
    return web.json_response(call.provider.keep({"id": new_id("conv_"), "object": "conversation"}))


def _run(batch, reply_to, fields):
    """A batch is billed as it is accepted, for all that it will cost."""
    call = replace(batch, named={}, fields=fields, body=json.dumps(fields).encode(), micros=0)
    reply = reply_to(call, prices.BATCH)
    batch.micros += call.micros
    batch.model = call.model
    return reply


async def new_batch(call):
    source = _found(call, call.fields.get("input_file_id"))["id"]
    results = []
    for line in call.provider.contents[source].splitlines():
        asked = fields_of(line, "", call.provider.takes_first)
        reply = {"status_code": 200, "body": _run(call, chat_reply, asked.get("body", {}))}
        result = {"id": new_id("batch_req_"), "custom_id": asked["custom_id"], "response": reply}
        results.append(result | {"error": None})
    batch = {"id": new_id("batch_"), "object": "batch", "status": "in_progress"}
    batch |= {"endpoint": call.fields.get("endpoint"), "input_file_id": source}
    output = {"id": new_id("file-"), "object": "file", "purpose": "batch_output"}
    call.provider.contents[output["id"]] = _lines(results)
    ended = batch | {"status": "completed", "output_file_id": output["id"]}
    return web.json_response(call.provider.begin(batch, ended, output))


async def new_message_batch(call):
    results = [
        {
            "custom_id": asked["custom_id"],
            "result": {"type": "succeeded", "message": _run(call, message_reply, asked["params"])},
        }
        for asked in call.fields.get("requests", ())
    ]
    batch = {"id": new_id("msgbatch_"), "type": "message_batch", "results_url": None}
    call.provider.contents[batch["id"]] = _lines(results)
    url = f"{call.provider.url}/v1/messages/batches/{batch['id']}/results"
    ended = batch | {"processing_status": "ended", "results_url": url}
    begun = batch | {"processing_status": "in_progress"}
    return web.json_response(call.provider.begin(begun, ended))
