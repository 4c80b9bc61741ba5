"""The routes for keys, budgets, alerts, sign-ins and the audit trail."""

from msgspec import Struct, structs

from meterbook.books.access import sessions
from meterbook.books.admin import budgets, issuing, offboarding
from meterbook.core.budgets.budget import Micros
from meterbook.core.errors import Forbidden
from meterbook.core.paging import Page
from meterbook.core.scope import READERS, Scope
from meterbook.core.text import Name
from meterbook.core.times import Duration
from meterbook.ops.alerts import channels, history
from meterbook.ops.erasing import erasure
from meterbook.ops.importing.directory_file import read_directory_file
from meterbook.reports.budgets import status
from meterbook.reports.stats import issued_keys
from meterbook.server.api.inputs import OrgListing, as_file, read_body
from meterbook.server.api.node import Call
from meterbook.server.api.routing import Router
from meterbook.storage import audit

router = Router("query")


class InOrg(Struct):
    org_id: Name | None = None


class StaffOptions(InOrg):
    expires_at: str | None = None
    cap_micros: Micros | None = None
    new: bool = False


class RotationOptions(InOrg):
    overlap: Duration | None = None


def _key_maker(call: Call) -> Scope:
    if call.scope.role == "user" and not call.node.settings.users_make_keys:
        raise Forbidden("users may manage their own keys only if users_make_keys is on")
    return call.scope


@router.route("POST", "/v1/keys", "admin", "user")
def issue_key(call: Call, body: issuing.KeyRequest) -> issuing.NewKey:
    """Issue a key for the proxy. Its token is shown this once."""
    return issuing.issue_key(call.db, _key_maker(call), body, call.node.clock)


@router.route("POST", "/v1/keys/staff", "admin", documented_body=str)
def issue_keys_for_staff(call: Call, params: StaffOptions, body: bytes) -> issuing.StaffKeys:
    """Issue a key to each person in a staff file who has none. The body is the file."""
    each = issuing.KeySettings(
        org_id=call.scope.org(params.org_id),
        expires_at=params.expires_at,
        cap_micros=params.cap_micros,
    )
    with as_file(body, "staff") as path:
        staff = read_directory_file(path)
    return issuing.issue_for_staff(call.db, call.scope, staff, each, call.node.clock, params.new)


@router.route("GET", "/v1/keys", *READERS, "user")
def list_keys(call: Call, params: OrgListing) -> Page[issued_keys.KeyItem]:
    """The issued keys, without their tokens."""
    return issued_keys.list_keys(call.db, call.scope, params.org_id, params.paging, call.now_ms)


@router.route("PATCH", "/v1/keys/{key_id}", "admin", "user")
def edit_key(call: Call, key_id: str, params: InOrg, body: issuing.KeyEdit) -> issued_keys.KeyItem:
    """Change a key's name, terms, expiry or cap. A user may only narrow them."""
    edit = structs.replace(body, org_id=body.org_id or params.org_id)
    org_id = issuing.edit_key(call.db, _key_maker(call), key_id, edit, call.node.clock)
    return issued_keys.describe_key(call.db, call.scope, org_id, key_id, call.now_ms)


@router.route("POST", "/v1/keys/{key_id}/rotate", "admin", "user", documented_body=issuing.Rotation)
def rotate_key(call: Call, key_id: str, params: RotationOptions, body: bytes) -> issuing.NewKey:
    """Give a key a new token. The body may be left out."""
    given = read_body(body or b"{}", "", issuing.Rotation, len(body))
    request = issuing.Rotation(given.org_id or params.org_id, given.overlap or params.overlap)
    return issuing.rotate_key(call.db, _key_maker(call), key_id, request, call.now_ms)


@router.route("DELETE", "/v1/keys/{key_id}", "admin", "user", status=204)
def revoke_key(call: Call, key_id: str, params: InOrg) -> None:
    """Revoke a key. Every proxy learns of it within two seconds."""
    issuing.revoke_key(call.db, _key_maker(call), params.org_id, key_id, call.now_ms)


@router.route("POST", "/v1/accounts/offboard", "admin")
def offboard(call: Call, body: offboarding.Offboarding) -> offboarding.Offboarded:
    """End a person's keys, tokens and sign-ins. Clearing `deleted` restores them."""
    return offboarding.offboard(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/accounts/erase", "admin")
def erase(call: Call, body: erasure.Erasure) -> erasure.Erased:
    """Remove a person from all that is kept. No total changes, and it cannot be undone."""
    return erasure.erase(call.db, call.node.settings, call.scope, body, call.node.clock)


@router.route("PUT", "/v1/budgets/{budget_id}", "admin")
def set_budget(call: Call, budget_id: str, body: budgets.BudgetRequest) -> budgets.StoredBudget:
    """Make a budget, or replace it whole."""
    return budgets.set_budget(call.db, call.scope, budget_id, body)


@router.route("GET", "/v1/budgets", *READERS, "user")
def list_budgets(call: Call, params: OrgListing) -> Page[status.BudgetItem]:
    """Where each budget stands."""
    return status.list_budgets(call.db, call.scope, params.org_id, params.paging, call.now_ms)


@router.route("DELETE", "/v1/budgets/{budget_id}", "admin", status=204)
def remove_budget(call: Call, budget_id: str, params: InOrg) -> None:
    """Remove a budget."""
    budgets.remove_budget(call.db, call.scope, params.org_id, budget_id)


@router.route("PUT", "/v1/channels/{channel_id}")
def set_channel(call: Call, channel_id: str, body: channels.ChannelRequest) -> channels.NewChannel:
    """Say where an org's alerts go. Neither the address nor the secret can be read back."""
    return channels.set_channel(call.db, call.scope, channel_id, body)


@router.route("GET", "/v1/channels", "admin")
def list_channels(call: Call, params: OrgListing) -> Page[channels.ChannelItem]:
    """The channels, and how their last deliveries went."""
    return channels.list_channels(call.db, call.scope, params.org_id, params.paging)


@router.route("DELETE", "/v1/channels/{channel_id}", status=204)
def remove_channel(call: Call, channel_id: str, params: InOrg) -> None:
    """Remove a channel, and what waits for it."""
    channels.remove_channel(call.db, call.scope, params.org_id, channel_id)


@router.route("POST", "/v1/channels/{channel_id}/test", "admin")
def try_channel(call: Call, channel_id: str, body: history.AlertTrial) -> history.Delivery:
    """Send a sample alert now, and say how that went."""
    return history.send_sample(call.db, call.scope, channel_id, body, call.now_ms)


@router.route("GET", "/v1/alerts", "admin", "viewer")
def list_alerts(call: Call, params: OrgListing) -> Page[history.AlertItem]:
    """Alerts, newest first, with their deliveries."""
    return history.list_alerts(call.db, call.scope, params.org_id, params.paging)


@router.route("GET", "/v1/sign-ins", "admin")
def list_sign_ins(call: Call, params: OrgListing) -> Page[sessions.SignInItem]:
    """Who is signed in to the dashboard."""
    return sessions.list_sign_ins(call.db, call.scope, params.org_id, params.paging, call.now_ms)


@router.route("DELETE", "/v1/sign-ins/{sign_in_id}", "admin", status=204)
def end_sign_in(call: Call, sign_in_id: str) -> None:
    """Sign someone out."""
    sessions.end_sign_in(call.db, call.scope, sign_in_id, call.now_ms)


@router.route("GET", "/v1/audit", "admin", "viewer")
def list_changes(call: Call, params: OrgListing) -> Page[audit.AuditItem]:
    """Who changed a key, a budget, a price, a token, a channel or the ledger. Newest first."""
    return audit.list_changes(call.db, call.scope, params.org_id, params.paging)
