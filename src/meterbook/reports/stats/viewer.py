"""What the dashboard must know before it asks anything else."""

from msgspec import Struct

from meterbook.books.owners.directory import names_for
from meterbook.core.dimensions import CANARY
from meterbook.core.scope import READERS, Role, Scope
from meterbook.core.system.settings import Settings
from meterbook.storage.database import Database
from meterbook.storage.execution_rows import has_markups
from meterbook.storage.installation import read_installation
from meterbook.storage.orgs import all_org_ids
from meterbook.storage.searching import has_subscriptions, orgs_with_calls

_ORGS_MAX = 1_000


class Viewer(Struct):
    """`orgs` are those that the viewer may read and that have anything to show."""

    role: Role
    org_id: str
    account_id: str
    account_name: str | None
    key: str
    orgs: list[str]
    orgs_with_calls: list[str]
    timezone: str
    currency: str
    is_demo: bool
    team: str
    may_make_keys: bool
    proxy_urls: dict[str, str]
    has_provider_key: dict[str, bool]
    shows_margin: bool
    has_plans: bool


def describe_viewer(
    db: Database,
    scope: Scope,
    settings: Settings,
    proxy_urls: dict[str, str],
    keyed: dict[str, bool],
) -> Viewer:
    scope.require(*READERS, "user")
    own = scope.org_or_all(None)
    with db.read() as tx:
        installation = read_installation(tx)
        org_ids = [each for each in all_org_ids(tx, only=own) if each != CANARY][:_ORGS_MAX]
        with_calls = list(orgs_with_calls(tx, org_ids))
        kind, named = ("account", scope.account_id) if scope.account_id else ("key", scope.key)
        names = names_for(tx, scope.org(None), [kind], [(named,)])
        shows_margin = scope.sees_cost and has_markups(tx)
        has_plans = has_subscriptions(tx, org_ids)
    return Viewer(
        role=scope.role,
        org_id=scope.org(None),
        account_id=scope.account_id,
        account_name=names.get(kind, {}).get(named),
        key=scope.key,
        orgs=org_ids,
        orgs_with_calls=with_calls,
        timezone=installation.calendar.name,
        currency=installation.currency,
        is_demo=installation.is_demo,
        team=scope.team,
        may_make_keys=settings.users_make_keys and not scope.key,
        proxy_urls=proxy_urls,
        has_provider_key=keyed if scope.role in ("service", "admin") else {},
        shows_margin=shows_margin,
        has_plans=has_plans,
    )
