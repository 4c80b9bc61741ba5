"""The routes for keys, budgets, holds, alerts, sign-ins and the audit trail."""

from typing import Annotated

from msgspec import Meta, structs

from meterbook.books.access import sign_ins
from meterbook.books.admin import budgets, issuing, offboarding
from meterbook.books.owners.directory import CHANGES_MAX, Change, check_change
from meterbook.core.budgets.budget import Micros
from meterbook.core.errors import Forbidden
from meterbook.core.paging import Page
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import Duration
from meterbook.ops import applying
from meterbook.ops.alerts import channels, history
from meterbook.ops.erasing import erasure
from meterbook.ops.importing.directory_file import read_directory_file
from meterbook.reports.budgets import holds, status
from meterbook.reports.stats import issued_keys
from meterbook.server.api.inputs import InOrg, OrgListing, as_file, read_body
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router
from meterbook.storage import audit

router = Router("query")


class StaffOptions(InOrg):
    expires_at: str | None = None
    cap_micros: Micros | None = None
    new: bool = False


class Staff(issuing.KeySettings, kw_only=True):
    people: Annotated[list[Change], Meta(max_length=CHANGES_MAX)]
    new: bool = False


class RotationOptions(InOrg):
    overlap: Duration | None = None


def _key_maker(context: Context) -> Scope:
    if context.scope.role == "user" and not context.node.settings.users_make_keys:
        raise Forbidden("users may manage their own keys only if users_make_keys is on")
    return context.scope


@router.route("POST", "/v1/keys", "admin", "user")
def issue_key(context: Context, body: issuing.KeyRequest) -> issuing.NewKey:
    """Issue a key for the proxy. Its token is shown this once."""
    return issuing.issue_key(context.db, _key_maker(context), body, context.node.clock)


@router.route("POST", "/v1/keys/staff", "admin", documented_body=str)
def issue_keys_for_staff(context: Context, params: StaffOptions, body: bytes) -> issuing.StaffKeys:
    """Issue a key to each person in a staff file who has none. The body is the file."""
    context.scope.administered(params.org_id)
    with as_file(body, "staff") as path:
        staff = Staff(people=read_directory_file(path), **structs.asdict(params))
    return issue_keys_for_people(context, staff)


@router.route("POST", "/ui/keys/staff", "admin")
def issue_keys_for_people(context: Context, body: Staff) -> issuing.StaffKeys:
    """The same for a file that a command has read, with any terms."""
    for index, person in enumerate(body.people):
        check_change(f"people[{index}].", person)
    return issuing.issue_for_staff(
        context.db, context.scope, body.people, body, context.node.clock, body.new
    )


@router.route("GET", "/v1/keys", *READERS, "user")
def list_keys(context: Context, params: OrgListing) -> Page[issued_keys.KeyItem]:
    """The issued keys, without their tokens."""
    return issued_keys.list_keys(
        context.db, context.scope, params.org_id, params.paging, context.now_ms
    )


@router.route("PATCH", "/v1/keys/{key_id}", "admin", "user")
def edit_key(
    context: Context, key_id: str, params: InOrg, body: issuing.KeyEdit
) -> issued_keys.KeyItem:
    """Change a key's name, terms, expiry or cap. A user may only narrow them."""
    edit = structs.replace(body, org_id=body.org_id or params.org_id)
    org_id = issuing.edit_key(context.db, _key_maker(context), key_id, edit, context.node.clock)
    return issued_keys.describe_key(context.db, context.scope, org_id, key_id, context.now_ms)


@router.route("POST", "/v1/keys/{key_id}/rotate", "admin", "user", documented_body=issuing.Rotation)
def rotate_key(
    context: Context, key_id: str, params: RotationOptions, body: bytes
) -> issuing.NewKey:
    """Give a key a new token. The body may be left out."""
    given = read_body(body or b"{}", "", issuing.Rotation, len(body))
    request = issuing.Rotation(given.org_id or params.org_id, given.overlap or params.overlap)
    return issuing.rotate_key(context.db, _key_maker(context), key_id, request, context.now_ms)


@router.route("DELETE", "/v1/keys/{key_id}", "admin", "user", status=204)
def revoke_key(context: Context, key_id: str, params: InOrg) -> None:
    """Revoke a key. Every proxy learns of it within two seconds."""
    issuing.revoke_key(context.db, _key_maker(context), params.org_id, key_id, context.now_ms)


@router.route("POST", "/v1/accounts/offboard", "admin")
def offboard(context: Context, body: offboarding.Offboarding) -> offboarding.Offboarded:
    """End a person's keys, tokens and sign-ins. Clearing `deleted` restores them."""
    return offboarding.offboard(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/accounts/erase", "admin")
def erase(context: Context, body: erasure.Erasure) -> erasure.Erased:
    """Remove a person from all that is kept. No total changes, and it cannot be undone."""
    return erasure.erase(context.db, context.node.settings, context.scope, body, context.node.clock)


@router.route("PUT", "/v1/budgets/{budget_id}", "admin")
def set_budget(
    context: Context, budget_id: str, body: budgets.BudgetRequest
) -> budgets.StoredBudget:
    """Make a budget, or replace it whole."""
    return budgets.set_budget(context.db, context.scope, budget_id, body)


@router.route("GET", "/v1/budgets", *READERS, "user")
def list_budgets(context: Context, params: OrgListing) -> Page[status.BudgetItem]:
    """Where each budget stands."""
    return status.list_budgets(
        context.db, context.scope, params.org_id, params.paging, context.now_ms
    )


@router.route("DELETE", "/v1/budgets/{budget_id}", "admin", status=204)
def remove_budget(context: Context, budget_id: str, params: InOrg) -> None:
    """Remove a budget."""
    budgets.remove_budget(context.db, context.scope, params.org_id, budget_id)


@router.route("PUT", "/v1/channels/{channel_id}")
def set_channel(
    context: Context, channel_id: str, body: channels.ChannelRequest
) -> channels.NewChannel:
    """Say where an org's alerts go. Neither the address nor the secret can be read back."""
    return channels.set_channel(context.db, context.scope, channel_id, body)


@router.route("GET", "/v1/channels", "admin")
def list_channels(context: Context, params: OrgListing) -> Page[channels.ChannelItem]:
    """The channels, and how their last deliveries went."""
    return channels.list_channels(context.db, context.scope, params.org_id, params.paging)


@router.route("DELETE", "/v1/channels/{channel_id}", status=204)
def remove_channel(context: Context, channel_id: str, params: InOrg) -> None:
    """Remove a channel, and what waits for it."""
    channels.remove_channel(context.db, context.scope, params.org_id, channel_id)


@router.route("POST", "/v1/channels/{channel_id}/test", "admin")
def try_channel(context: Context, channel_id: str, body: history.AlertTrial) -> history.Delivery:
    """Send a sample alert now, and say how that went."""
    return history.send_sample(context.db, context.scope, channel_id, body, context.now_ms)


@router.route("POST", "/v1/apply", "admin")
def apply_settings(context: Context, body: applying.Application) -> applying.Applied:
    """Make the books agree with these settings, all or none. A preview unless `commit` is true."""
    return applying.apply_settings(context.db, context.scope, body, context.node.clock)


@router.route("GET", "/v1/alerts", "admin", "viewer")
def list_alerts(context: Context, params: OrgListing) -> Page[history.AlertItem]:
    """Alerts, newest first, with their deliveries."""
    return history.list_alerts(context.db, context.scope, params.org_id, params.paging)


@router.route("GET", "/v1/sign-ins", "admin")
def list_sign_ins(context: Context, params: OrgListing) -> Page[sign_ins.SignInItem]:
    """Who is signed in to the dashboard."""
    return sign_ins.list_sign_ins(
        context.db, context.scope, params.org_id, params.paging, context.now_ms
    )


@router.route("DELETE", "/v1/sign-ins/{sign_in_id}", "admin", status=204)
def end_sign_in(context: Context, sign_in_id: str) -> None:
    """Sign someone out."""
    sign_ins.end_sign_in(context.db, context.scope, sign_in_id, context.now_ms)


@router.route("GET", "/v1/audit", "admin", "viewer")
def list_changes(context: Context, params: OrgListing) -> Page[audit.AuditItem]:
    """Who changed a key, a budget, a price, a token, a channel or the ledger. Newest first."""
    return audit.list_changes(context.db, context.scope, params.org_id, params.paging)


@router.route("GET", "/v1/holds", *READERS, "user")
def list_holds(context: Context, params: OrgListing) -> Page[holds.HoldItem]:
    """The calls whose cost is not known, and whose worst case counts under a budget now."""
    return holds.list_holds(context.db, context.scope, params.org_id, params.paging, context.now_ms)


@router.route("DELETE", "/v1/holds/{hold_id}", "admin", status=204)
def release_hold(context: Context, hold_id: str, params: InOrg) -> None:
    """Stop counting a call's worst case. It is safe to repeat."""
    budgets.release_hold(context.db, context.scope, params.org_id, hold_id, context.now_ms)
