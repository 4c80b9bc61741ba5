"""The usage exports of providers, each as the table reader's settings."""

from collections.abc import Mapping
from typing import NamedTuple

from meterbook.ingest.sources.table.mapping import bare


class Layout(NamedTuple):
    name: str
    # A header that has all these columns is of this layout. Any other column may be missing.
    marks: str
    # For each field, its columns, with "|" between them. Counts and amounts are added up. Any
    # other field is read from the first that is not empty.
    columns: Mapping[str, str]
    fixed: Mapping[str, str]
    # For a column of words: regular expressions, each with the fields that it stands for.
    meanings: Mapping[str, Mapping[str, Mapping[str, str]]]
    # The fields that tell one row from another. Its id is made from these, so they are frozen.
    identity: str
    # Whether a row adds up many calls. A later export can then have more in the same row.
    has_sums: bool = False


_GROUPS = "event_time model account_id virtual_key_id project service_tier"

_OPENROUTER = Layout(
    "openrouter",
    marks="generation_id|created_at|cost_total",
    columns={
        "event_time": "created_at",
        "response_id": "generation_id",
        "model": "model_permaslug",
        "virtual_key_id": "api_key_name",
        "seat_id": "user",
        "project": "app_name",
        "credential_id": "provider_name",
        "billable_amount": "cost_total|byok_usage_inference",
        "input_tokens": "tokens_prompt",
        "cache_read_input_tokens": "tokens_cached",
        "output_tokens": "tokens_completion",
        "reasoning_tokens": "tokens_reasoning",
        "latency_ms": "generation_time_ms",
        "ttft_ms": "time_to_first_token_ms",
    },
    fixed={"provider_code": "openrouter", "currency": "usd", "input_includes_cache": "true"},
    meanings={"cancelled": {"^(true|1)": {"request_status": "canceled"}}},
    identity="response_id",
)

# `executions.py` reads its rows.
EXECUTIONS = Layout(
    "meterbook",
    marks="occurred_at|event_time|event_id|plan|outcome|quality|amount_micros",
    columns={"event_time": "event_time"},
    fixed={},
    meanings={},
    identity="event_id",
)

LAYOUTS = (
    EXECUTIONS,
    Layout(
        "anthropic",
        marks="usage_date_utc|usage_input_tokens_no_cache|usage_output_tokens",
        columns={
            "event_time": "usage_date_utc",
            "model": "model_version|model",
            "virtual_key_id": "api_key",
            "project": "workspace",
            "input_tokens": "usage_input_tokens_no_cache",
            "cache_read_input_tokens": "usage_input_tokens_cache_read",
            "cache_creation_input_tokens": "usage_input_tokens_cache_write"
            "|usage_input_tokens_cache_write_5m|usage_input_tokens_cache_write_1h",
            "cache_creation_1h_input_tokens": "usage_input_tokens_cache_write_1h",
            "output_tokens": "usage_output_tokens",
            "web_search_requests": "web_search_count",
        },
        fixed={"provider_code": "anthropic", "input_includes_cache": "false"},
        meanings={
            "usage_type": {
                "batch": {"service_tier": "batch"},
                "priority": {"service_tier": "priority"},
            },
            "speed": {"fast": {"service_tier": "fast"}},
            "inference_geo": {"^us$": {"region": "us"}},
            "context_window": {
                r"^(≤|<=?|0 ?[-\u2013]) ?200k": {"prompt_tokens_each": "1"},
                r"^> ?200k|^200k ?[-+\u2013]": {"prompt_tokens_each": "200001"},
            },
        },
        identity=f"{_GROUPS} region prompt_tokens_each",
        has_sums=True,
    ),
    Layout(
        "openai",
        marks="start_time|end_time|num_model_requests",
        columns={
            "event_time": "start_time_iso|start_time",
            "model": "model",
            "account_id": "user_id",
            "virtual_key_id": "api_key_id",
            "project": "project_id",
            "service_tier": "service_tier",
            "request_count": "num_model_requests",
            "input_tokens": "input_tokens",
            "cache_read_input_tokens": "input_cached_tokens",
            "cache_creation_input_tokens": "input_cache_write_tokens",
            "output_tokens": "output_tokens",
            **{
                f"units.{side}_{modality}_tokens": f"{side}_{modality}_tokens"
                for side in ("input", "output")
                for modality in ("audio", "image")
            },
            "units.cache_audio_read_tokens": "input_cached_audio_tokens",
            "units.cache_image_read_tokens": "input_cached_image_tokens",
            "units.input_audio_seconds": "seconds",
            "units.input_characters": "characters",
            "units.images": "images",
        },
        fixed={"provider_code": "openai", "input_includes_cache": "true"},
        meanings={"batch": {"^(true|1)": {"service_tier": "batch"}}},
        identity=_GROUPS,
        has_sums=True,
    ),
    _OPENROUTER,
    _OPENROUTER._replace(
        marks="created_at|cost_total|model_permaslug",
        identity="event_time model virtual_key_id input_tokens output_tokens",
    ),
    Layout(
        "openrouter-days",
        marks="Date|Slug|Usage|Requests",
        columns={
            "event_time": "Date",
            "model": "Slug",
            "billable_amount": "Usage|BYOK Usage",
            "request_count": "Requests",
            "input_tokens": "Prompt Tokens",
            "output_tokens": "Completion Tokens",
            "reasoning_tokens": "Reasoning Tokens",
        },
        fixed=_OPENROUTER.fixed,
        meanings={},
        identity=_GROUPS,
        has_sums=True,
    ),
    Layout(
        "cursor",
        marks="Date|Kind|Input (w/ Cache Write)|Input (w/o Cache Write)",
        columns={
            "event_time": "Date",
            "model": "Model",
            "account_id": "User",
            "input_tokens": "Input (w/o Cache Write)",
            "cache_creation_input_tokens": "Input (w/ Cache Write)",
            "cache_read_input_tokens": "Cache Read",
            "output_tokens": "Output Tokens",
            "total_tokens": "Total Tokens",
            "billable_amount": "Cost|Cost ($)",
        },
        fixed={
            "provider_code": "cursor",
            "client": "cursor",
            "currency": "usd",
            "input_includes_cache": "false",
        },
        meanings={
            "Cost": {"^included": {"billable_amount": ""}, "^free": {"billable_amount": "0"}},
            "Kind": {
                "^included": {"subscription": "true"},
                "not? charge": {"billable_amount": "0"},
                "^error": {"request_status": "error"},
                "^abort": {"request_status": "canceled"},
            },
        },
        identity="event_time model account_id total_tokens output_tokens",
    ),
)


def layout_of(header: list[str]) -> Layout | None:
    names = set(map(bare, header))
    return next((each for each in LAYOUTS if names >= {*map(bare, each.marks.split("|"))}), None)
