"""The provider endpoints that are known to cost nothing. An unknown path is never among them."""

import re
from urllib.parse import unquote

_FREE = re.compile(
    r"""(?:
      (?:^|/v\d\w*|/openai) (?: /models | /files (?:/[^/:]+ (?:/content|:download)?)? )
    | /v\d\w*/models/[^/:]+
    | /messages/count_tokens | :counttokens | /responses/input_tokens
    )/*$""",
    re.VERBOSE,
)


def is_free_path(path: str) -> bool:
    return _FREE.search(unquote(path.partition("?")[0]).lower()) is not None
