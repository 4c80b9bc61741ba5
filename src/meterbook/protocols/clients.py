"""Names the program that made a call, by its user agent."""

import re
from functools import lru_cache

from meterbook.core.text import redact

_KNOWN = {
    re.compile(pattern, re.IGNORECASE): name
    for pattern, name in {
        "claude-cli/": "claude-code",
        "codex[_ -]": "codex",
        "geminicli[/-]": "gemini-cli",
        "qwencode/": "qwen-code",
        "kilo-code/": "kilo",
        r"(async)?(azure)?openai/python": "openai-python",
        r"(azure)?openai/js": "openai-node",
        r"(async)?anthropic\w*/python": "anthropic-python",
        r"anthropic\w*/js": "anthropic-node",
        "google-genai-sdk/": "google-genai",
    }.items()
}
_PRODUCT = re.compile(r"[a-z][a-z0-9_.-]{0,39}(?=[/ ]|$)")


@lru_cache(maxsize=256)
def client_of(user_agent: str) -> str | None:
    """A program that we do not know is named by its first word, without its version."""
    for pattern, name in _KNOWN.items():
        if pattern.match(user_agent):
            return name
    product = _PRODUCT.match(redact(user_agent).lower())
    return product[0] if product else None
