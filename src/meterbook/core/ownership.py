"""Whose execution it is, judged from control events alone. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from meterbook.core.execution import Verdict

# The kind of control event that an admin makes by assigning a key to an account.
ASSIGNED = "key_assigned"
ISSUED, REVOKED = "virtual_key_issued", "virtual_key_revoked"
# Marks a key that has been allowed to name the account of each call. It is in force for no time,
# so it names no owner. It holds for good: a proxy may hear late that the term has been taken away,
# and from then on it reports the owner.
NAMES_ACCOUNTS = "key_names_accounts"
_LOCAL_KEYS = ("personal:", "oauth:", "app:", "probe:")
_LATE = "late_report_abnormal_charge"


class Claim(NamedTuple):
    """What an event, or a control event, says of the owner. Empty means that it does not say."""

    account_id: str
    seat_id: str
    binding_id: str
    credential_id: str
    provider_id: str
    virtual_key_revision: str


class Control(NamedTuple):
    event_id: str
    change_type: str
    effective_from: int
    effective_to: int | None
    claim: Claim


_LOCAL = Verdict("valid", "", "org_and_user", "normal", "personal_vault_key", "partial", "")
_BELIEVED = Verdict("valid", "", "org_and_user", "normal", "reported", "partial", "")


def judge(
    key: str, claim: Claim, event_ms: int, controls: Sequence[Control], trust_unknown: bool
) -> tuple[Claim, Verdict]:
    """Return the claim with its gaps filled, and the verdict.

    `controls` are the key's control events, in the order they were stored.
    """
    control = in_force(controls, claim.binding_id, event_ms) if controls else None
    is_named = bool(
        control and control.change_type != REVOKED and claim.account_id and names_accounts(controls)
    )
    if control and (is_named or control.change_type == ASSIGNED):
        verdict = _BELIEVED._replace(
            completion_source="control_event",
            quality_status="completed_from_control_event",
            control_event_id=control.event_id,
        )
        # An assignment overrules the sender. Many senders know only the key, and give it as the
        # account.
        return claim if is_named else claim._replace(account_id=control.claim.account_id), verdict
    if key.startswith(_LOCAL_KEYS):
        return claim, _LOCAL
    if trust_unknown and all(each.change_type == ASSIGNED for each in controls):
        return claim, _BELIEVED
    if control is None:
        source = "no_control_event" if key else "no_virtual_key"
        reason = "no control event is in force" if key else "the event names no key"
        return claim, Verdict(
            "pending_review", reason, "org_only", "excluded", source, "partial", ""
        )

    owner = control.claim
    source, quality = "control_event", "completed_from_control_event"
    if reason := _difference(claim, owner, "binding_id", "credential_id", "provider_id"):
        row = ("pending_review", reason, "hold_for_review", "excluded")
    elif control.change_type == REVOKED:
        row = (_LATE, "the key was revoked", "org_only", "abnormal")
    elif reason := _difference(claim, owner, "account_id", "seat_id"):
        row = (_LATE, reason, "org_only", "abnormal")
    elif reason := _difference(claim, owner, "virtual_key_revision"):
        row = (_LATE, reason, "org_and_user", "normal")
    else:
        row = ("valid", "", "org_and_user", "normal")
        if claim.seat_id:
            source = quality = "exact"
    filled = Claim._make([said or known for said, known in zip(claim, owner, strict=True)])
    return filled, Verdict(*row, source, quality, control.event_id)


def in_force(controls: Sequence[Control], binding_id: str, event_ms: int) -> Control | None:
    current = [
        control
        for control in controls
        if control.effective_from <= event_ms
        and (control.effective_to is None or event_ms < control.effective_to)
    ]
    if binding_id and any(control.claim.binding_id == binding_id for control in current):
        current = [control for control in current if control.claim.binding_id in ("", binding_id)]
    # `max` keeps the first of equals, and the last stored must win a tie.
    return max(reversed(current), key=lambda control: control.effective_from, default=None)


def names_accounts(controls: Sequence[Control]) -> bool:
    return any(each.change_type == NAMES_ACCOUNTS for each in controls)


def owning(controls: Sequence[Control], at_ms: int) -> Control | None:
    """The control event that names the key's owner. Revoking a key does not change whose it is."""
    naming = [each for each in controls if each.claim.account_id and each.change_type != REVOKED]
    return in_force(naming, "", at_ms)


def _difference(claim: Claim, owner: Claim, *fields: str) -> str:
    for field in fields:
        said, known = getattr(claim, field), getattr(owner, field)
        if said and known and said != known:
            return f"{field} is {said!r} in the event and {known!r} in the control event"
    return ""
