"""An imaginary company: who calls which model, for what. Nothing here was ever measured."""

from typing import NamedTuple


class Model(NamedTuple):
    name: str
    provider: str
    ttft_ms: int
    tokens_a_second: int


class Workload(NamedTuple):
    """`models` are listed as often as they are used. Token counts are medians."""

    project: str
    accounts: tuple[str, ...]
    models: tuple[Model, ...]
    calls_an_hour: float
    prompt_tokens: int
    cached_share: float
    output_tokens: int
    keeps_office_hours: bool = True


class Provider(NamedTuple):
    protocol: str
    endpoint: str
    upstreams: tuple[str, str]


PROVIDERS = {
    "anthropic": Provider("anthropic", "/v1/messages", ("anthropic-main", "anthropic-spare")),
    "openai": Provider("openai", "/v1/responses", ("openai-main", "openai-spare")),
    "google": Provider("gemini", "/v1beta/models", ("google-main", "google-main")),
    "in-house": Provider("openai", "/v1/chat/completions", ("gpu-cluster", "gpu-cluster")),
}

_OPUS = Model("claude-opus-4-5", "anthropic", 1_700, 50)
_SONNET = Model("claude-sonnet-4-5", "anthropic", 1_100, 70)
_HAIKU = Model("claude-haiku-4-5", "anthropic", 500, 140)
_GPT = Model("gpt-5", "openai", 2_100, 85)
_MINI = Model("gpt-5-mini", "openai", 700, 120)
_PRO = Model("gemini-2.5-pro", "google", 2_400, 110)
_FLASH = Model("gemini-2.5-flash", "google", 420, 210)
# In no catalogue, so it stays unpriced until someone gives it a price.
OWN_MODEL = Model("in-house-70b", "in-house", 300, 45)

# Each account's name and team.
ACCOUNTS = {
    "dev-1": ("Sample developer 1", "Platform"),
    "dev-2": ("Sample developer 2", "Platform"),
    "dev-3": ("Sample developer 3", "Product"),
    "dev-4": ("Sample developer 4", "Product"),
    "analyst-1": ("Sample analyst 1", "Research"),
    "analyst-2": ("Sample analyst 2", "Research"),
    "support-bot": ("Sample support bot", "Support"),
    "batch": ("Sample batch job", "Platform"),
}
USER = "dev-1"
ON_SUBSCRIPTION = "dev-4"

_DEVELOPERS = ("dev-1", "dev-1", "dev-1", "dev-2", "dev-2", "dev-3", "dev-3", "dev-4")
_ANALYSTS = ("analyst-1", "analyst-1", "analyst-2")
HELP_DESK = Workload(
    "help-desk", ("support-bot",), (_HAIKU, _MINI, _FLASH), 1.8, 5_000, 0.6, 260, False
)
WORKLOADS = (
    Workload("coding-agent", _DEVELOPERS, (_SONNET, _SONNET, _OPUS, _GPT), 9, 110_000, 0.94, 900),
    Workload("code-review", _DEVELOPERS[:-1], (_GPT, _SONNET, _PRO), 3, 45_000, 0.4, 1_600),
    Workload("research", _ANALYSTS, (_PRO, _OPUS, _GPT), 2.5, 60_000, 0.3, 2_400),
    Workload("search-index", ("batch",), (_FLASH, _MINI), 1.2, 90_000, 0, 1_200, False),
    HELP_DESK,
)
OWN_MODEL_TRIAL = Workload("research", _ANALYSTS, (OWN_MODEL,), 2, 14_000, 0, 700)
VOICE = Workload(
    "help-desk", ("support-bot",), (Model("gpt-realtime", "openai", 450, 60),), 1, 4_000, 0, 600
)

CUSTOMERS = ("sample-shop", "sample-shop", "sample-shop", "sample-bank", "sample-school")


def client_of(work: Workload, model: Model) -> str:
    if work.project == "coding-agent":
        return "claude-code" if model.provider == "anthropic" else "codex"
    return "anthropic-python" if model.provider == "anthropic" else "openai-python"
