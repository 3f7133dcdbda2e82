"""The API key."""

from hmac import compare_digest

from ...errors import Problem
from ...settings import settings


def check_key(authorization: bytes) -> None:
    if (key := settings().api_key) is None:
        return
    scheme, _, token = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or not compare_digest(
        token.strip(), key.get_secret_value().encode()
    ):
        raise Problem(
            "unauthorized", "Send the API key in the header `Authorization: Bearer KEY`.", 401
        )
