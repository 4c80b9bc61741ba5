"""The parts of a model's name that say when or where it runs, and not which model it is."""

import re
from functools import lru_cache

_DATE = re.compile(r"[-@]20\d\d-?(?:0[1-9]|1[0-2])-?(?:0[1-9]|[12]\d|3[01])$")
# A resource's path, a region, a vendor: `publishers/x/models/`, `us.anthropic.`
_NEUTRAL_START = re.compile(r"(?:.*/)?(?:[a-z-]+\.){0,2}")
# The rest of a date, then any dates, builds and versions: `-2024-07-18`, `-001`, `-v1:0`
_NEUTRAL_END = re.compile(
    r"(?:\d{4})?(?:(?:^|[-@])(?:\d{3,8}|\d\d-\d\d|latest|preview|exp|default)(?:-\d\d)*"
    r"|[-@]v\d|[-@]|:\d+k?|\[1m\])*"
)
_BEDROCK = re.compile(r"^arn:aws|^(?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|cohere|openai)\.")
_ROUTER = re.compile(r"(model|prompt)[-_]?router", re.IGNORECASE)
_EFFORT = re.compile(
    r"(?:-(?:thinking|none|minimal|low|medium|x?high|extra-high))+(?:-max)?\b|-max$"
)
_VERSION_FIRST = re.compile(r"^claude-(\d+(?:\.\d)?)-([a-z]+)")
GLOB_SIGNS = "*?"


@lru_cache(maxsize=10_000)
def without_date(model: str) -> str:
    return _DATE.sub("", model)


def is_glob(model: str) -> bool:
    return any(sign in model for sign in GLOB_SIGNS)


@lru_cache(maxsize=10_000)
def router_in(requested_model: str) -> str:
    """The kind of router that chose the model, which can have a fee of its own."""
    found = _ROUTER.search(requested_model)
    return f"{found[1].lower()}-router" if found else ""


def makers_names(cursors_name: str) -> list[str]:
    """Cursor adds the effort to a name, and may write Claude's version first. The best is first."""
    names = [cursors_name, _EFFORT.sub("", cursors_name)]
    turned = _VERSION_FIRST.sub(lambda f: f"claude-{f[2]}-{f[1].replace('.', '-')}", names[1])
    return [*names, turned]


def is_bedrock_id(model: str) -> bool:
    return _BEDROCK.search(model) is not None


def is_neutral(before: str, after: str) -> bool:
    """Whether text around a known name leaves it the same model."""
    return bool(_NEUTRAL_START.fullmatch(before) and _NEUTRAL_END.fullmatch(after))
