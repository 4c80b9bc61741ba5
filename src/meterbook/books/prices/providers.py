"""Whose bill a call is on. Senders have many names for one provider."""

from functools import lru_cache

from meterbook.storage.installation import read_installation
from meterbook.storage.transaction import Transaction


class Providers:
    def __init__(self, tx: Transaction) -> None:
        # The catalogue takes 12 MB, which a process that never needs it can save.
        from meterbook.books.prices.catalogue_store import catalogue_of

        self._catalogue = catalogue_of(tx, read_installation(tx))
        self.named = lru_cache(maxsize=1_000)(self._named)

    def of_call(self, provider: str, model: str) -> str:
        """The model decides where no provider is named, or where Claude Code called another's."""
        named = self.named(provider)
        found = self._catalogue.find(provider, model) if named in ("", "anthropic") else None
        return found.provider.id if found else named

    def has_model(self, provider: str, name: str) -> bool:
        return self._catalogue.find(provider, name) is not None

    def _named(self, provider: str) -> str:
        from meterbook.core.prices.matching import find_provider

        found = find_provider(self._catalogue.providers, provider)
        return found.id if found else provider.lower()
