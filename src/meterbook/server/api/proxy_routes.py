"""The routes by which a proxy follows the server's keys and budgets."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from meterbook.core.budgets.policy import ObjectNote, ObjectReport, OrgSpend, Policy, Report
from meterbook.core.text import Id
from meterbook.ops.proxies.answering import answer_report
from meterbook.ops.proxies.objects import exchange_objects
from meterbook.ops.proxies.policy import policy_for
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router

router = Router("collector")


class Unless(Struct):
    unless: Annotated[Id, Meta(description="The version that the proxy has")] | None = None


@router.route("GET", "/v1/proxy/policy", "proxy", documented_answer=dict[str, Any])
def get_policy(context: Context, params: Unless) -> Policy | None:
    """For Meterbook's own proxy alone. The answer is 204 if the policy has not changed."""
    return policy_for(context.db, context.scope, params.unless)


@router.route(
    "POST",
    "/v1/proxy/spend",
    "proxy",
    documented_body=dict[str, Any],
    documented_answer=dict[str, Any],
)
def report_spend(context: Context, body: Report) -> dict[str, OrgSpend] | None:
    """For Meterbook's own proxy alone. The answer is 204 if its policy is out of date."""
    return answer_report(
        context.db, context.scope, body, context.node.prepared_budgets, context.now_ms
    )


@router.route(
    "POST",
    "/v1/proxy/objects",
    "proxy",
    documented_body=dict[str, Any],
    documented_answer=list[Any],
)
def report_objects(context: Context, body: ObjectReport) -> list[ObjectNote]:
    """For Meterbook's own proxy alone: who made each file, batch or stored response."""
    return exchange_objects(context.db, context.scope, body, context.now_ms)
