"""The errors and warnings that callers may want to catch by type."""

import inspect
import os
import re
import warnings
from typing import Any

_SECRETS = re.compile(
    r"(://[^/:@\s]*:)[^/\s]*(?=@)"
    r"|([?&][\w.-]*(?:sig|token|key|secret|pass|credential|auth|policy|hmac)[\w.-]*=)[^&/#@\s'\"]*",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(r"(?<![^\s'\"])([^\s'\"]{60})[^\s'\"]{940,}")


def without_secrets(text: str) -> str:
    """The text as it may go into a log: with no URL's password or signature, and only the start of a data: URL."""
    return _TOO_LONG.sub(r"\1...", _SECRETS.sub(r"\1\2***", text))


class DecodeError(OSError, ValueError, RuntimeError):
    """Raised when an image file is missing, damaged or not an image.

    It derives from the errors that Pillow and torchvision raise for bad files, so existing handlers keep working.

    Args:
        cause: what is wrong with the file.
        path: the file's name, or None if it was given as bytes.
        index: the file's position in the list or batch, or None for a single image.
    """

    def __init__(self, cause: str, path: str | None = None, index: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.index = index

    def __str__(self) -> str:
        sample = "" if self.index is None else f"sample {self.index}: "
        name = "the image bytes" if self.path is None else repr(self.path)
        return without_secrets(f"{sample}cannot decode {name}: {self.cause}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.path, self.index)


class DeviceCopyWarning(UserWarning):
    """Warns that pixels were copied between devices. It is given once for each direction."""


class GuessWarning(UserWarning):
    """Warns that gpuvision had to guess what part of a sample is, or what a transform expects, and may be wrong.

    The message says how to state it. If the guess is right, filter the warning.
    """


def depth_of_caller() -> int:
    """The `stacklevel` at which a warning names the line that called gpuvision."""
    ours, compilers = os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.join("torch", "_dynamo")
    frame, depth = inspect.currentframe(), 0
    while frame is not None and ((name := frame.f_code.co_filename).startswith(ours) or compilers in name):
        frame, depth = frame.f_back, depth + 1
    return depth


def warn_of_guess(message: str) -> None:
    """Python shows each message once, so it must hold nothing that differs from sample to sample."""
    warnings.warn(message, GuessWarning, stacklevel=1)


def name_sample(error: Exception, index: int, path: str | None = None) -> Exception:
    """Make `error` say which sample of a batch it is about, keeping its type and traceback."""
    if not isinstance(error, DecodeError):
        label = f"sample {index}" if path is None else without_secrets(f"sample {index} ({path!r})")
        if _is_only_a_message(error):
            error.args = (f"{label}: {error}",)
        else:
            error.add_note(f"In {label}.")
    vars(error)["index"] = index
    return error


def extend_message(error: Exception, sentence: str) -> None:
    if _is_only_a_message(error):
        error.args = (f"{error} ({sentence})",)
    else:
        error.add_note(f"{sentence}.")


def _is_only_a_message(error: Exception) -> bool:
    return type(error).__module__ in ("builtins", __name__) and error.args == (str(error),)


class SourceError(ConnectionError):
    """A source cannot be read any further. That is no one sample's fault, so it is never skipped."""


class UnsuitableInput(RuntimeError, ValueError):
    """An op cannot take this input. torchvision raises `RuntimeError` for it, and `ValueError` lets it be skipped."""


def is_data_error(error: BaseException) -> bool:
    """Whether its type says that one sample's data is at fault. Only such errors are ever skipped."""
    return isinstance(error, ValueError | TypeError | OSError) and not isinstance(error, SourceError)
