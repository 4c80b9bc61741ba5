"""Searches every byte that an installation keeps, as it lies on the disk and decompressed."""

from contextlib import suppress
from pathlib import Path

import duckdb
import zstandard

_ZSTD = zstandard.FRAME_HEADER


def found_in(books, words, postgres=None, clickhouse=None, bucket=None):
    """Each word that is anywhere, in any case, with the places that have it."""
    places = {
        path.name: _all_of(path) for path in books.settings.folder.rglob("*") if path.is_file()
    }
    if postgres:
        postgres.execute("CHECKPOINT")
        name = books.settings.database.rpartition("/")[2]
        ((oid,),) = postgres.execute(f"SELECT oid FROM pg_database WHERE datname = '{name}'")
        places |= {
            f"pg {p.name}": _all_of(p) for p in (postgres.data / "base" / str(oid)).iterdir()
        }
    if clickhouse:
        for table in clickhouse.sql(f"SHOW TABLES FROM {clickhouse.name}"):
            cells = clickhouse.sql(f"SELECT * FROM {clickhouse.name}.{table}")
            places[f"clickhouse {table}"] = " ".join(cells).encode()
    if bucket:
        for item in bucket.list_objects_v2(Bucket="books")["Contents"]:
            path = books.settings.folder.parent / f"fetched-{Path(item['Key']).name}"
            bucket.download_file("books", item["Key"], path)
            places[f"s3 {item['Key']}"] = _all_of(path)
    # PostgreSQL cuts a long value into pieces, and may compress it, so the rows are read as well.
    places["rows"] = books.stored_text().encode()
    places = {name: content.lower() for name, content in places.items()}
    found = {w: [name for name, own in places.items() if w.lower().encode() in own] for w in words}
    return {word: names for word, names in found.items() if names}


def _all_of(path):
    content = path.read_bytes()
    parts = [content]
    if content.startswith(b"PAR1"):
        parts.append(
            str(duckdb.sql("FROM read_parquet(?)", params=[str(path)]).fetchall()).encode()
        )
    start = -1
    while (start := content.find(_ZSTD, start + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            reader = zstandard.ZstdDecompressor().decompressobj()
            parts.append(reader.decompress(content[start : start + 2**18]))
    return b"\n".join(parts)
