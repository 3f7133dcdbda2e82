"""What the product says when it refuses or warns, and how it quotes the user's text."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any, Self

_LONGEST_QUOTE = 80
_MOST_NAMES_SEARCHED = 2_000  # The search for a similar name is slow.


class Problem(Exception):
    """A refusal. `detail` names the cause and what to do about it.

    `fields` has a JSON Pointer and a reason for each field at fault. `about` has what a client
    needs to correct them, such as the `column` in doubt or an option's `choices`.
    """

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
        """This refusal, made to point at the option that would settle it."""
        self.fields.append((f"/{option}", self.detail))
        self.about.update(about)
        return self

    def __str__(self) -> str:
        return self.detail


class OutOfRange(OverflowError):
    """Float64 cannot hold some numbers. `subject` names them, in the plural."""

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
    """The text, with line breaks and other control characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Collection[str], most: int = 12) -> str:
    """The first names, in quotes, and the number of the rest."""
    shown = ", ".join(map(quoted, islice(names, most)))
    if len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown or "none"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def unknown_name(what: str, name: str, known: Collection[str]) -> Problem:
    """The refusal of a name that does not exist, with the nearest one that does."""
    candidates = islice(known, _MOST_NAMES_SEARCHED)
    folded = {candidate[:_LONGEST_QUOTE].casefold(): candidate for candidate in candidates}
    nearest = get_close_matches(name[:_LONGEST_QUOTE].casefold(), folded, n=1)
    hint = f" Did you mean {quoted(folded[nearest[0]])}?" if nearest else ""
    detail = f"There is no {what} {quoted(name)}.{hint} The {what}s are: {listing(known)}."
    return Problem(f"unknown_{what}", detail)
