"""Tells equal records in one input apart, by counting them."""

import sqlite3


class Copies:
    def __init__(self) -> None:
        # A temporary database spills to disk, so a long file needs no more memory than a short one.
        self._seen = sqlite3.connect("")
        self._seen.execute("CREATE TABLE seen (content PRIMARY KEY, copies) WITHOUT ROWID")

    def count(self, content: str) -> int:
        """Count one more copy, and return how many have been seen."""
        found = self._seen.execute(
            "INSERT INTO seen VALUES (?, 1) "
            "ON CONFLICT DO UPDATE SET copies = copies + 1 RETURNING copies",
            (content,),
        )
        return int(found.fetchone()[0])

    def close(self) -> None:
        self._seen.close()
