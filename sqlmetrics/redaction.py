"""Removal of credentials from all output, and of source row values from the stored log."""

import re
from collections.abc import Mapping
from typing import Any

# A valid identifier, so that redacted SQL still parses.
REDACTED = "REDACTED"
# A Unicode noncharacter that delimits the part of an error message that quotes source rows.
ROW_VALUE_MARKER = "\ufdd3"

_SECRET_NAME = (
    r"(?:(?:(?<![\w.])|\$\w{0,40}_|(?<=client_)|(?<=\bdb_)|(?<=proxy_))(?:passw(?:or)?d|pwd|secret)"
    r"|(?:access|account|api|encryption|private)[_-]?key(?:_id)?"
    r"|(?:access|auth|bearer|motherduck|session)[_-]?token)"
)
# These are also ordinary column names, so they match only in a URL or in a list of SQL options.
_URL_PARAMETER = r"[?&;](?:[\w-]{0,40}(?:token|signature|credential|password|secret)|sig|key)="
_SQL_OPTION = r"[(,]\s*(?:token|key_id)\s+"
# In Azure's URLs, the text before the @ is a container name.
_URL_SCHEME_END = r"(?<=\w\w)(?<!abfs|wasb)(?<!abfss|wasbs)://?"
# An AWS secret key can contain a slash. A quote ends the match only where it ends a SQL literal.
_URL_PASSWORD = r":(?:[^\s']|'(?![,)|])){0,4096}"
_ASSIGNMENT = r"(?:\s*:?=\s*|['\"]\s*:\s*|\s+)"
# The group `prefix` is kept, and the rest of each match is replaced.
_CREDENTIAL_PATTERNS = (
    # scheme://user:password@host
    rf"(?P<prefix>{_URL_SCHEME_END})(?:[^\s/:'\"]*{_URL_PASSWORD}|[^\s/:'\"]+)(?=@)",
    # ?token=value
    rf"(?P<prefix>{_URL_PARAMETER}|[?&][\w-]{{0,40}}?{_SECRET_NAME}=)[^\s&;'\"{{]+",
    # password=value or PWD={value}, but not a parameter marker or the rest of a URL
    rf"(?P<prefix>{_SECRET_NAME}\s*=\s*)(?!{REDACTED}\b|[$?=])(?:\{{[^}}]{{0,4096}}\}}|[^\s;'\"]*[^\s;'\"),])",
    # SECRET 'value', in any of SQL's quotes
    rf"(?P<prefix>(?:{_SECRET_NAME}{_ASSIGNMENT}|{_SQL_OPTION})(?P<quote>''(?=[^\s'),])|'|\"|\$\$))"
    r"(?:(?!(?P=quote)).|(?P=quote){2})+",
    r"(?P<prefix>\bAuthorization\W{1,5}(?:Basic|Bearer) |\bBearer (?=\S{16}))[\w.~+/=-]+",
)


def redact_credentials(text: str) -> str:
    """Replace each credential in a URL, connection string or SQL statement with `REDACTED`."""
    for pattern in _CREDENTIAL_PATTERNS:
        text = re.sub(pattern, rf"\g<prefix>{REDACTED}", text, flags=re.IGNORECASE)
    return text


def redact_nested(value: Any) -> Any:
    """Apply `redact_credentials` to every string in nested mappings and lists."""
    if isinstance(value, Mapping):
        return {key: redact_nested(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_nested(item) for item in value]
    return redact_credentials(value) if isinstance(value, str) else value


def mark_row_values(text: str) -> str:
    """Delimit a part of an error message that may quote source rows."""
    return f"{ROW_VALUE_MARKER}{text}{ROW_VALUE_MARKER}"


def omit_row_values(message: str) -> str:
    """Replace the text from the first marker to the last, since a value may contain a marker."""
    head, marker, tail = message.partition(ROW_VALUE_MARKER)
    return f"{head}[row values omitted]{tail.rpartition(marker)[2]}" if marker else message
