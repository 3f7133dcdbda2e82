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
ARROW_STREAM = "application/vnd.apache.arrow.stream"
SVG = "image/svg+xml"
PNG = "image/png"

FILE_TYPES = (
    CSV,
    "text/tab-separated-values",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.apache.parquet",
    ARROW_STREAM,
    "application/vnd.apache.arrow.file",
    BYTES,
)


def body_type(content_type: str, takes_json: bool, takes_files: bool) -> str:
    if content_type == JSON and takes_json:
        return JSON
    media = content_type.partition(";")[0].strip().lower()
    accepted = [JSON] * takes_json + [FORM, *FILE_TYPES] * takes_files
    if media not in accepted:
        detail = f"Set Content-Type to one of: {', '.join(accepted)}."
        raise Problem("unsupported_media_type", detail, 415)
    return media


def negotiate(accept: str, offers: Sequence[str]) -> str:
    """The offer that `Accept` rates highest (RFC 9110). Of equals, the one it names first."""
    if accept in ("", "*/*", JSON):
        return JSON
    accept = ",".join(accept.lower().split(",")[:50])
    # Of equals, mimeparse takes the last offer.
    ranked = sorted(offers, key=lambda offer: (accept + offer).find(offer))[::-1]
    with suppress(ValueError):
        if best := mimeparse.best_match(ranked, accept):
            return str(best)
    raise Problem("not_acceptable", f"Set Accept to one of: {', '.join(offers)}.", 406)


def is_gzipped(content_encoding: str) -> bool:
    encoding = content_encoding.strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise Problem("unsupported_media_type", "Content-Encoding may be gzip or identity.", 415)
    return encoding.endswith("gzip")
