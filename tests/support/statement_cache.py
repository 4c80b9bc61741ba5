"""Lets all the tests of a process share SQLAlchemy's compiled statements.

SQLAlchemy keeps them for each engine. A server has one engine and compiles a statement once, but
each test opens a new engine and would compile hundreds again.
"""

from sqlalchemy import Engine, event


class _ByKindOfDatabase(dict):
    """A key begins with the engine's own dialect object, which we replace with its name."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def share_compiled_statements():
    cache = _ByKindOfDatabase()

    @event.listens_for(Engine, "engine_connect")
    def use_the_cache(connection):
        connection.execution_options(compiled_cache=cache)
