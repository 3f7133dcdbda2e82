"""Media types: those that a body may have, and the choice of one for the answer."""

import re
from collections.abc import Sequence

from ...errors import Problem

JSON = "application/json"
PROBLEM = "application/problem+json"
FORM = "multipart/form-data"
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
    ratings = {}
    for order, entry in enumerate(accept.lower().split(",")[:50]):
        quality = re.search(r";\s*q\s*=\s*([01](?:\.[0-9]{0,3})?)", entry)
        ratings[entry.partition(";")[0].strip()] = (float(quality[1]) if quality else 1, -order)

    def rating(offer: str) -> tuple[float, bool, int]:
        for pattern in (offer, offer.partition("/")[0] + "/*", "*/*"):
            if pattern in ratings:
                return ratings[pattern][0], pattern == offer, ratings[pattern][1]
        return 0, False, 0

    best = max(offers, key=rating)
    if not rating(best)[0]:
        raise Problem("not_acceptable", f"Set Accept to one of: {', '.join(offers)}.", 406)
    return best
