"""A file of CLIProxyAPI's usage records, one on each line."""

from collections.abc import Iterator
from pathlib import Path

from meterbook.core.errors import BadInput
from meterbook.ingest.sources.cpa.record import Converter
from meterbook.ingest.sources.lines import read_lines, too_long
from meterbook.ingest.sources.records import Progress, Record


def read_saved(path: Path, converter: Converter, progress: Progress) -> Iterator[Record]:
    size = path.stat().st_size
    with path.open("rb") as file:
        for number, line in enumerate(read_lines(file), 1):
            if number == 1 and (line.text or b"").startswith(b"["):
                raise BadInput(f"{path.name}: is a JSON array; write one record on each line")
            if size and number % 1_000 == 0:
                progress(line.end / size)
            try:
                if line.text is None:
                    raise too_long()
                if line.text and (event := converter.convert(line.text)):
                    yield Record(f"line {number}", event)
            except BadInput as error:
                yield Record(f"line {number}", error)
