"""Database URLs, and the removal of their passwords from any text that is shown or stored."""

import os
import re
from pathlib import Path
from typing import TypeGuard

from prefs_recs.runtime.errors import PrefsError

# People paste passwords without percent-encoding them, which `urlsplit` would cut at "/", "?" or
# "#". So a password ends at the last "@" that precedes the parameters that may contain one.
_PARAMETER = r"[?&](?:\w*password|user|host|dbname|options|application_name|passfile|ssl\w+)="
_PASSWORD_PATTERNS = (
    re.compile(rf"(\w:/{{1,2}}[^:/]*:)((?:(?!{_PARAMETER}).)*)(?=@)", re.I | re.S),
    re.compile(r"(password\s*=)(.*?)(?=&\w+=|\Z)", re.I | re.S),
)
# SQLAlchemy adds the driver to the scheme, as in postgresql+psycopg://.
_SCHEME_PATTERN = re.compile(r"([a-z][a-z0-9:]+)(?:\+\w+)?://", re.I)
_DIALECT_BY_SCHEME = {"sqlite": "sqlite", "postgresql": "postgresql", "postgres": "postgresql"}


def redact_passwords(text: str) -> str:
    """Replace the passwords in a URL, a command-line argument or a command line with "***".

    If the end of a password is ambiguous, the text that may belong to it is removed too.
    """
    for pattern in _PASSWORD_PATTERNS:
        text = pattern.sub(r"\1***", text)
    return text


def is_url(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and _SCHEME_PATTERN.match(source) is not None


def parse_database_location(location: str | os.PathLike[str]) -> Path | str:
    """Return the path of a SQLite database, or the libpq URL of a PostgreSQL database."""
    from urllib.parse import unquote

    location = os.fspath(location)
    if not (match := _SCHEME_PATTERN.match(location)):
        return Path(location)
    dialect, remainder = _DIALECT_BY_SCHEME.get(match[1].lower()), location[match.end() :]
    if dialect is None:
        raise PrefsError(
            f"Cannot open {redact_passwords(location)}: only sqlite:// and postgresql:// URLs are "
            "supported. Use a local file instead."
        )
    if dialect == "sqlite":
        # As in SQLAlchemy, sqlite:///a.db is relative and sqlite:////data/a.db is absolute.
        # sqlite:///data/a.db is absolute too, unless ./data exists.
        path = unquote(remainder.partition("?")[0])
        relative_path = Path(path.removeprefix("/"))
        return relative_path if relative_path.parent.is_dir() else Path(path)
    url = f"postgresql://{remainder}"
    for pattern in _PASSWORD_PATTERNS:
        url = pattern.sub(_encode_password, url)
    return url


def _encode_password(match: re.Match[str]) -> str:
    """Percent-encode a password, because libpq would quote a malformed one in its error."""
    from urllib.parse import quote, unquote_to_bytes

    password = unquote_to_bytes(os.fsencode(match[2].replace("%00", "%2500")))
    return match[1] + quote(password, safe="")
