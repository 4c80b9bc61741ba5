"""Describes a database's schema, whatever the order of its columns and the text that made it."""

from sqlalchemy import create_engine, inspect

from meterbook.storage import schema

# SQLAlchemy's inspector does not report all of these.
_SQLITE_OPTIONS = """
    SELECT wr, strict, sql LIKE '%AUTOINCREMENT%'
    FROM pragma_table_list JOIN sqlite_master USING (name) WHERE name = ?
"""
_SQLITE_INDEXES = "SELECT tbl_name, name, sql FROM sqlite_master WHERE type = 'index'"


def structure_of(db):
    with db.read() as tx:
        return _describe(tx.connection)


def declared_structure(db):
    """The structure that `schema.py` declares, as a database of this kind would hold it."""
    if db.has_one_writer:
        engine = create_engine("sqlite://")
        with engine.begin() as connection:
            schema.metadata.create_all(connection)
            declared = _describe(connection)
        engine.dispose()
        return declared
    with db.write() as tx, tx.connection.begin_nested() as trial:
        tx.connection.exec_driver_sql("CREATE SCHEMA declared; SET LOCAL search_path = declared")
        schema.metadata.create_all(tx.connection, checkfirst=False)
        declared = _describe(tx.connection)
        trial.rollback()
    return declared


def _describe(connection):
    """Maps (table, kind of part, name) to what matters about that part."""
    inspector, dialect, parts = inspect(connection), connection.dialect, {}
    is_sqlite = dialect.name == "sqlite"
    for (_, table), columns in inspector.get_multi_columns().items():
        for column in columns:
            # A default is left out, since a column can be added to a full table only with one.
            is_serial = column.get("autoincrement") is True
            kind = column["type"].compile(dialect)
            parts[table, "column", column["name"]] = (kind, column["nullable"], is_serial)
        if is_sqlite:
            options = connection.exec_driver_sql(_SQLITE_OPTIONS, (table,)).one()
            parts[table, "options", ""] = tuple(options)
    for (_, table), key in inspector.get_multi_pk_constraint().items():
        parts[table, "primary key", ""] = tuple(key["constrained_columns"])
    for (_, table), keys in inspector.get_multi_foreign_keys().items():
        for key in keys:
            target = (key["referred_table"], *key["referred_columns"])
            parts[table, "foreign key", " ".join(key["constrained_columns"])] = target
    if is_sqlite:
        for table, name, sql in connection.exec_driver_sql(_SQLITE_INDEXES):
            parts[table, "index", name] = sql
    for (_, table), indexes in ({} if is_sqlite else inspector.get_multi_indexes()).items():
        for index in indexes:
            where = str(index.get("dialect_options", {}).get(f"{dialect.name}_where", ""))
            columns = tuple(index.get("expressions") or index["column_names"])
            parts[table, "index", index["name"]] = (columns, bool(index["unique"]), where)
    return {name: part for name, part in parts.items() if name[0] != "alembic_version"}
