"""The answer to an update of the catalogue. It is apart so that routes load no catalogue."""

from datetime import datetime

from msgspec import Struct


class CatalogueUpdate(Struct):
    """`new_models` names at most 50 of the `new_model_count`."""

    changed: bool
    version: str
    model_count: int
    new_model_count: int
    new_models: list[str]
    checked_at: datetime
