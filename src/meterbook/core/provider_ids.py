"""Who is shown the ids that providers give to replies, files and other objects. Pure.

The proxy does not check the ids inside a generation's body, so whoever knows one can use it.
"""

import re
from functools import lru_cache
from urllib.parse import unquote

from meterbook.core.scope import Scope

PLACEHOLDER = "{id}"

# Whatever follows one of these in a path is an id, unless it is a known action.
_COLLECTION = re.compile(
    r"agents|assistants|async-invoke|batches|batchpredictionjobs|cachedcontents|caches|calls"
    r"|completions|containers|conversations|corpora|documents|evals|file_batches|files"
    r"|filesearchstores|interactions|items|jobs|messages|model-invocation-job|operations|responses"
    r"|runs|sessions|skills|steps|threads|uploads|vector_stores|videos"
)
_ACTION = re.compile("batches|compact|count_tokens|edits|extensions|generations|input_tokens|runs")
# Whatever follows one of these is a model's name, however it looks.
_BEFORE_MODEL = re.compile("deployments|engines|model|models")
_LIKE_ID = re.compile(
    r"file[-_](?!batches$|search).*|(?:batch|chatcmpl|conv|msg|msgbatch|resp|vs)[-_].*"
    r"|.*[0-9a-f]{8}-[0-9a-f]{4}-.*|(?=.*\d).*[a-z0-9]{16}.*"
)
# Google's APIs put the action after a colon.
_SEGMENT = re.compile(r"(.*?)(:[A-Za-z]+)?", re.DOTALL)


def sees_provider_ids(scope: Scope) -> bool:
    """A user is shown only their own calls. A key alone is also shown its earlier owners'."""
    return scope.role in ("service", "admin") or (scope.role == "user" and bool(scope.account_id))


def endpoint_for(scope: Scope, endpoint: str) -> str:
    return endpoint if sees_provider_ids(scope) else without_ids(endpoint)


@lru_cache(maxsize=4_096)
def without_ids(endpoint: str) -> str:
    """The path with `{id}` in place of each id, and with no query, which can hold one too."""
    path = re.split("[?#]", endpoint, maxsplit=1)[0]
    segments, before, has_id = [], "", False
    for segment in unquote(path).split("/"):
        name, action = _SEGMENT.fullmatch(segment).groups("")  # type: ignore[union-attr]
        is_id = _is_id(name.lower(), before)
        segments.append(PLACEHOLDER + action if is_id else segment)
        # An ARN ends with its collection, a slash and its id.
        before, has_id = segment.lower().rpartition(":")[2] or before, has_id or is_id
    return "/".join(segments) if has_id else path


def _is_id(name: str, before: str) -> bool:
    if not name or _BEFORE_MODEL.fullmatch(before):
        return False
    if _COLLECTION.fullmatch(before):
        return not _ACTION.fullmatch(name)
    return _LIKE_ID.fullmatch(name) is not None
