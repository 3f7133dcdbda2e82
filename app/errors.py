"""What the product says when it refuses or warns, and how it quotes the user's text."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any, Self

_LONGEST_QUOTE = 80


class Problem(Exception):
    """A refusal. `detail` names the cause and what to do about it."""

    def __init__(
        self,
        code: str,
        detail: str,
        status: int = 422,
        fields: Iterable[tuple[str, str]] = (),
        about: Mapping[str, Any] = {},
    ) -> None:
        self.code, self.detail, self.status = code, detail, status
        self.fields, self.about = list(fields), dict(about)
        super().__init__(code, detail, status, self.fields, self.about)

    def settled_by(self, option: str, **about: Any) -> Self:
        """Points at the option that would help. `about` is what a client needs to set it."""
        self.fields.append((f"/{option}", self.detail))
        self.about.update(about)
        return self

    def __str__(self) -> str:
        return self.detail


class OutOfRange(OverflowError):
    """Some numbers, named in the plural, that float64 cannot hold."""

    def __init__(self, subject: str) -> None:
        super().__init__(subject)
        self.subject = subject


@dataclass
class Notice:
    """Something about the data or the answer that the caller should know."""

    code: str
    """A stable name for the situation, such as `rows_dropped`."""
    message: str
    """What happened, in words."""


def quoted(text: str) -> str:
    """The user's text, short and on one line, so that a message never echoes the data."""
    shown = text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"
    return f"'{printable(shown)}'"


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(map(quoted, islice(names, most)))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown or "none"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def unknown_name(what: str, name: str, known: Collection[str]) -> Problem:
    """The refusal of a name that does not exist, with the nearest one that does."""
    folded = {option[:_LONGEST_QUOTE].casefold(): option for option in islice(known, 2_000)}
    nearest = get_close_matches(name[:_LONGEST_QUOTE].casefold(), folded, n=1)
    hint = f" Did you mean {quoted(folded[nearest[0]])}?" if nearest else ""
    detail = f"There is no {what} {quoted(name)}.{hint} The {what}s are: {listing(known)}."
    return Problem(f"unknown_{what}", detail)
