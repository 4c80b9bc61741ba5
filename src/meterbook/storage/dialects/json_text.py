"""The text under one name in a column of JSON, as each engine spells it."""

from typing import Any

from sqlalchemy import ColumnElement, Text, literal_column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from meterbook.core.tags import TAG_NAME

# In each, the column may be empty, and a missing name gives an empty text.
_SQLITE_AND_DUCKDB = """coalesce(nullif({column}, '') ->> '$."{name}"', '')"""
_POSTGRESQL = "coalesce(CAST(nullif({column}, '') AS json) ->> '{name}', '')"


class JsonText(FunctionElement[str]):
    type, inherit_cache = Text(), True

    def __init__(self, column: ColumnElement[Any], name: str) -> None:
        super().__init__(column, literal_column(_checked(name)))


def json_text_in_files(column: str, name: str) -> str:
    return _SQLITE_AND_DUCKDB.format(column=column, name=_checked(name))


def json_text_in_clickhouse(column: str, name: str) -> str:
    return f"JSONExtractString({column}, '{_checked(name)}')"


@compiles(JsonText)
def _compile(element: JsonText, compiler: SQLCompiler, **options: Any) -> str:
    column, name = (compiler.process(clause, **options) for clause in element.clauses)
    pattern = _POSTGRESQL if compiler.dialect.name == "postgresql" else _SQLITE_AND_DUCKDB
    return pattern.format(column=column, name=name)


def _checked(name: str) -> str:
    """The name becomes a part of the SQL."""
    if not TAG_NAME.fullmatch(name):
        raise ValueError("not a tag's name")
    return name
