"""Exceptions. Each status of the library has one, and most are also the built-in that callers expect."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """`field` names the setting or the part of a request that is at fault, such as "top_p", or is empty."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field

    def _prefix(self, place: str) -> None:
        """Says where it happened, such as "prompt 3"."""
        self.args = (f"{place}: {self}",)


class ArgumentError(Error, ValueError):
    """An argument or a request is invalid."""


class TooLongError(ArgumentError):
    """A request does not fit in the context."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file, folder or repository."""


class FormatError(Error, ValueError):
    """A file or a record is damaged, or is not what its name says."""


class UnsupportedError(Error):
    """It is valid, but beyond what Eadem or this machine can run."""


class TransferError(Error, OSError):
    """The disk, the network or a device failed."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or would."""


class NumericError(Error, ArithmeticError):
    """The logits held a NaN or an infinity."""


class NoTokenError(Error):
    """Bans and masks left nothing to draw."""


class CancelledError(Error):
    """The work was stopped before its end."""


class MismatchError(Error):
    """A record does not hold."""


class ClosedError(Error):
    """The object was closed, or was inherited through a fork."""


@contextmanager
def blaming(noun: str | None, ordinal: int) -> Iterator[None]:
    """Puts such as "prompt 3" before the message of an error, unless there is no noun."""
    try:
        yield
    except Error as error:
        if noun and not isinstance(error, ClosedError):
            error._prefix(f"{noun} {ordinal}")
        raise
