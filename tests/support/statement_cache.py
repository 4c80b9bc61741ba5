"""Lets all the tests of a process share SQLAlchemy's compiled statements.

SQLAlchemy keeps them for each engine. A server has one engine and compiles a statement once, but
each test opens a new engine and would compile hundreds again.
"""

from sqlalchemy import Engine


class _ByKindOfDatabase(dict):
    """A key begins with the engine's own dialect object, which we replace with its name."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def share_compiled_statements():
    """This sets the default of every engine. A listener would do too, but slows each statement."""
    Engine._execution_options = Engine._execution_options.union(
        {"compiled_cache": _ByKindOfDatabase()}
    )
