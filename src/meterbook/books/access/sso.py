"""What the claims of single sign-on allow someone to do. By default that is nothing. Pure."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import structs

from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.scope import Scope
from meterbook.core.system.settings import Settings
from meterbook.core.text import clean_name

# Of the roles that a person's groups give, the first of these wins.
_ROLES = ("service", "admin", "viewer", "lead", "user")
_EVERYONE = "*"
# Providers write these in whatever case the person or an admin once typed.
_CASELESS_CLAIMS = ("email", "preferred_username", "upn", "unique_name")


class Person(NamedTuple):
    account_id: str
    # The account in the case that the provider gave it.
    as_written: str
    name: str | None
    team: str | None
    # None if no group gives them a role.
    scope: Scope | None


def check_sso_settings(settings: Settings) -> None:
    if bool(settings.oidc_issuer) != bool(settings.oidc_client_id):
        raise BadInput("oidc_issuer, oidc_client_id: single sign-on needs both")
    _table("oidc_teams", settings.oidc_teams)
    if unknown := set(_table("oidc_roles", settings.oidc_roles).values()) - set(_ROLES):
        raise BadInput(f"oidc_roles: {min(unknown)!r} is not one of {', '.join(_ROLES)}")


def person_in(claims: Mapping[str, Any], settings: Settings) -> Person:
    """A `lead` is a viewer of their own team."""
    account_id = claims.get(settings.oidc_account_claim)
    if not (isinstance(account_id, str) and account_id and clean_name(account_id) == account_id):
        raise Forbidden("no_account")
    if settings.oidc_account_claim == "email" and not _is_email_verified(claims):
        raise Forbidden("unverified")
    as_written = account_id
    if settings.oidc_account_claim in _CASELESS_CLAIMS:
        account_id = account_id.lower()
    if (given := claims.get(settings.oidc_groups_claim)) is None and _lacks_groups(
        claims, settings
    ):
        raise Forbidden("too_many_groups")
    groups = [*(given if isinstance(given, list) else [given]), _EVERYONE]
    roles, teams = (
        [value for group, value in _table("", table).items() if group in groups]
        for table in (settings.oidc_roles, settings.oidc_teams)
    )
    team, name = next(iter(teams), None), claims.get("name")
    usable = (role for role in _ROLES if role in roles and (team or role != "lead"))
    org_id, role = settings.oidc_org, next(usable, "")
    scopes = {
        "service": Scope("service"),
        "admin": Scope("admin", org_id),
        "viewer": Scope("viewer", org_id),
        "lead": Scope("viewer", org_id, team=team or ""),
        "user": Scope("user", org_id, account_id),
    }
    shown = clean_name(name) if isinstance(name, str) else None
    scope = structs.replace(scopes[role], actor=account_id) if role else None
    return Person(account_id, as_written, shown, team, scope)


def _is_email_verified(claims: Mapping[str, Any]) -> bool:
    """Entra ID has no `email_verified`. It says that the owner of the domain has been verified."""
    return claims.get("email_verified", claims.get("xms_edov")) in (True, "true", "True", "1")


def _lacks_groups(claims: Mapping[str, Any], settings: Settings) -> bool:
    """Whether the provider has left out groups that could decide a role or a team."""
    elsewhere, name = claims.get("_claim_names"), settings.oidc_groups_claim
    is_left_out = isinstance(elsewhere, dict) and name in elsewhere
    named = {*_table("", settings.oidc_roles), *_table("", settings.oidc_teams)} - {_EVERYONE}
    return bool(named and (is_left_out or (name == "groups" and claims.get("hasgroups"))))


def has_left(person: Person, team: str, settings: Settings) -> bool:
    """Whether their groups no longer give a team. One that no group gives is an admin's choice."""
    return team not in ("", person.team) and team in _table("", settings.oidc_teams).values()


def _table(setting: str, given: str | dict[str, str]) -> dict[str, str]:
    if isinstance(given, dict):
        return given
    pairs = [pair.rpartition("=") for pair in given.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise BadInput(f"{setting}: write it like staff=user,finance=viewer")
    return {group.strip(): value.strip() for group, _, value in pairs}
