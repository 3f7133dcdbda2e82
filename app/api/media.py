"""Media types: those that a body may have, and the choice of one for the answer."""

from collections.abc import Sequence
from contextlib import suppress

import mimeparse

from ..errors import Problem

JSON = "application/json"
PROBLEM = "application/problem+json"
FORM = "multipart/form-data"
BYTES = "application/octet-stream"
TEXT = "text/plain"
CSV = "text/csv"
MARKDOWN = "text/markdown"
HTML = "text/html"
LATEX = "application/x-latex"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
SVG = "image/svg+xml"
PNG = "image/png"

_MOST_ACCEPTED_TYPES = 50  # Rating each one takes time on the event loop.

FILE_TYPES = (
    CSV,
    "text/tab-separated-values",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.ms-excel",
    "application/vnd.ms-excel.sheet.binary.macroenabled.12",
    "application/vnd.oasis.opendocument.spreadsheet",
    "application/x-stata-dta",
    "application/x-spss-sav",
    "application/x-sas-data",
    "application/x-sas-xport",
    "application/vnd.apache.parquet",
    ARROW_STREAM,
    "application/vnd.apache.arrow.file",
    BYTES,
)


def body_type(content_type: str, *, takes_json: bool, takes_files: bool) -> str:
    """The media type in a `Content-Type` header, which is refused unless the endpoint takes it."""
    if content_type == JSON and takes_json:
        return JSON
    media_type = content_type.partition(";")[0].strip().lower()
    accepted = [JSON] if takes_json else []
    if takes_files:
        accepted += [FORM, *FILE_TYPES]
    if media_type not in accepted:
        detail = f"Set Content-Type to one of: {', '.join(accepted)}."
        raise Problem("unsupported_media_type", detail, 415)
    return media_type


def negotiate(accept: str, offers: Sequence[str]) -> str:
    """The offer that `Accept` rates highest (RFC 9110). A tie goes to the type it names first."""
    if accept in ("", "*/*", JSON):
        return JSON
    accept = ",".join(accept.lower().split(",")[:_MOST_ACCEPTED_TYPES])
    in_order_named = sorted(offers, key=lambda offer: (accept + offer).find(offer))
    with suppress(ValueError):
        best = mimeparse.best_match(in_order_named[::-1], accept)  # It gives a tie to the last.
        if best:
            return str(best)
    raise Problem("not_acceptable", f"Set Accept to one of: {', '.join(offers)}.", 406)


def is_gzipped(content_encoding: str) -> bool:
    encoding = content_encoding.strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise Problem("unsupported_media_type", "Content-Encoding may be gzip or identity.", 415)
    return encoding.endswith("gzip")
