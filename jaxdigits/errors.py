"""The errors that a user can put right. Their messages name the cause and the remedy."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, an array or a model that cannot be used."""


class SettingError(InputError):
    """An option or a setting with an impossible value."""


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Raise `SettingError` unless `value` is one of `choices`."""
    if value not in choices:
        raise SettingError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


@contextmanager
def needing(package: str, purpose: str) -> Iterator[None]:
    """Give the install command if an optional package is missing."""
    try:
        yield
    except ImportError:
        raise InputError(f"{purpose} needs a package that is not installed. Run: pip install {package}") from None


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Name the file when a library fails to decode it. On damaged bytes, decoders raise errors of any type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path} as {kind}: {_cause(error, path)}.") from error


def _cause(error: Exception, path: object) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f" ({error.filename})" if error.filename and str(error.filename) != str(path) else "")
    return str(error).rstrip(".") or type(error).__name__
