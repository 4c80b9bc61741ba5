"""Column types that behave alike on both databases, and that SQLite's STRICT tables allow."""

from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary, Text
from sqlalchemy.ext.compiler import compiles

INT = BigInteger().with_variant(Integer(), "sqlite")
# The "C" collation orders by bytes, as SQLite does.
TEXT = Text().with_variant(Text(collation="C"), "postgresql")
BYTES = LargeBinary()


class Flag(Boolean):
    pass


@compiles(Flag, "sqlite")
def _flag_is_an_integer(*_: object, **__: object) -> str:
    return "INTEGER"


FLAG = Flag()
