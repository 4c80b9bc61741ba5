"""The failures that a caller is told about. Each message names the cause in one line."""


class MeterbookError(Exception):
    code = "ERROR"


class BadInput(MeterbookError, ValueError):
    code = "INVALID_PARAMS"

    def __init__(self, message: str, code: str = code) -> None:
        super().__init__(message)
        self.code = code


class Unauthorized(MeterbookError):
    code = "UNAUTHORIZED"


class Forbidden(MeterbookError):
    code = "FORBIDDEN"


class NotFound(MeterbookError):
    code = "NOT_FOUND"


class Conflict(MeterbookError):
    code = "CONFLICT"


class TooManyAttempts(MeterbookError):
    code = "TOO_MANY_ATTEMPTS"


class Unavailable(MeterbookError):
    """Storage failed or is busy. Nothing was acknowledged, and the same call can be made again."""

    code = "UNAVAILABLE"


class LacksLines(Unavailable):
    """A copy of the log answered without its table, or without some lines. It may only be late."""
