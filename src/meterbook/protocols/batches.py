"""What OpenAI's and Anthropic's batches have in common."""

from abc import ABC, abstractmethod
from typing import Any

from meterbook.protocols.lenient import at, items, lenient_decoder, name_in
from meterbook.protocols.reader import Job, Reader, Result
from meterbook.protocols.splitting import LineSplitter, Splitter

_decode_object = lenient_decoder(dict[str, Any])


class BatchReader(Reader, ABC):
    """Reads a batch, or a list of them."""

    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        reply = _decode_object(document) or {}
        self.note_error(reply.get("error"))
        described = [b for b in items(reply.get("data")) or [reply] if isinstance(at(b, "id"), str)]
        self.batches = [self._job_of(batch) for batch in described]
        self.is_final, self.made_id = bool(reply), name_in(reply.get("id"))
        return False

    def output_shown(self, text_bytes: int, all_bytes: int) -> None:
        return None

    @staticmethod
    @abstractmethod
    def results_at(batch_path: str, file_id: str) -> str:
        """The path at which one of the batch's files is fetched."""

    @abstractmethod
    def _job_of(self, batch: dict[str, Any]) -> Job: ...


class ResultsReader(Reader, ABC):
    """Reads a file of results, one to a line. A file of any other kind gives none."""

    # Whether some line that seemed to be a result could not be read.
    has_lost_lines = False

    def splitter_for(self, content_type: str) -> Splitter:
        return LineSplitter()

    def can_skip(self, event: bytes) -> bool:
        return b'"custom_id"' not in event

    def read(self, document: bytes) -> bool:
        if result := self._result_of(document):
            self.results.append(result)
        elif not self.can_skip(document):
            self.has_lost_lines = True
        return False

    def may_end_here(self, is_framed: bool) -> bool:
        return not self.has_lost_lines

    @abstractmethod
    def _result_of(self, line: bytes) -> Result | None: ...
