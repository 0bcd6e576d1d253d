"""The server's API key: where it is read from, and how a request's key is checked."""

import hashlib
import hmac
import os
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.server.limits import Refusal
from nat_lightning.text.lines import read_lines

KEY_VARIABLE = "NAT_API_KEY"


def read_key(path: Path | None, given: str | None) -> str | None:
    """Read the key from a file, a flag or the environment. An empty one is refused, as unsafe."""
    if path is not None:
        origin, lines = str(path), list(read_lines(path))
    elif given is not None:
        origin, lines = "--api-key", [given]
    elif KEY_VARIABLE in os.environ:
        origin, lines = KEY_VARIABLE, [os.environ[KEY_VARIABLE]]
    else:
        return None
    keys = [line.strip() for line in lines if line.strip()]
    if len(keys) != 1:
        raise UserError(f"{origin} must hold one API key, and it holds {len(keys) or 'none'}.")
    return keys[0]


def require_key(given: object, key: str) -> None:
    """Refuse a wrong API key, in a time that tells nothing about the right one."""
    if given is None or given == "":
        raise Refusal(403, "This server needs an API key. Send it in the field api_key.")
    digests = (hashlib.sha256(str(x).encode(errors="surrogatepass")).digest() for x in (given, key))
    if not hmac.compare_digest(*digests):
        raise Refusal(403, "Invalid API key.")
