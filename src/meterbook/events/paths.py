"""The provider endpoints that are known to cost nothing. An unknown path is never among them."""

import re

_FREE = re.compile(
    r"""(?:
      /models
    | /v\d\w*/models/[^/:]+
    | /count_tokens | :counttokens | /responses/input_tokens
    | /files (?:/[^/:]+ (?:/content|:download)?)?
    )/*$""",
    re.VERBOSE,
)


def is_free_path(path: str) -> bool:
    return _FREE.search(path.partition("?")[0].lower()) is not None
