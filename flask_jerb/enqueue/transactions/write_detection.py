"""Tells from its text whether a SQL statement writes, or configures its connection.

The answers are cached, so a statement that the app repeats costs one look-up.
"""

from __future__ import annotations

import functools
import re

_STRINGS_AND_COMMENTS = re.compile(
    r"""'[^']*'|--[^\n]*|/\*.*?(?:\*/|\Z)|("[^"]*"|`[^`]*`)""", re.DOTALL
)
_READ = re.compile(
    r"[\s(]*(select|with|values|table|show|explain|describe|desc|pragma|set|reset|use|begin|start"
    r"|savepoint|release|rollback|commit|lock|unlock|declare|fetch|close|listen|unlisten)\b"
)
_INNER_WRITE = re.compile(r"[;()]\s*((insert|update|delete)\s+\w|(merge|replace)\s+into\b)")
_CALL = re.compile(r"\b(\w+)\s*\(")
_READ_ONLY_CALLS = re.compile(
    "select|from|join|on|where|and|or|not|in|as|by|exists|any|all|over|filter|when|then|else|union"
    "|distinct|values|cast|count|sum|min|max|avg|coalesce|lower|upper|now|nextval"
    "|txid_current_if_assigned"
)
_SETS = re.compile(r"^\s*(set|reset|use|lock)\b|\bset_config\s*\(", re.IGNORECASE)
#: With this prefix, MariaDB changes a setting for the one statement that follows it.
_FOR_ONE_STATEMENT = re.compile(r"^\s*set\s+statement\s.*?\bfor\b", re.IGNORECASE | re.DOTALL)


@functools.lru_cache(maxsize=512)
def configures(sql: str) -> bool:
    """Whether a statement takes a role, a setting or a table's lock for the statements after it."""
    return bool(_SETS.search(_FOR_ONE_STATEMENT.sub("", _STRINGS_AND_COMMENTS.sub(" ", sql))))


@functools.lru_cache(maxsize=512)
def writes(sql: str) -> bool | None:
    """Whether a statement writes, or ``None`` if that depends on a function which it calls."""
    words = _STRINGS_AND_COMMENTS.sub(lambda found: " name " if found[1] else " ", sql).lower()
    words = _FOR_ONE_STATEMENT.sub("", words)
    if not _READ.match(words) or _INNER_WRITE.search(words):
        return True
    if re.search(r"\binto\b", words) or not all(
        map(_READ_ONLY_CALLS.fullmatch, _CALL.findall(words))
    ):
        return None
    return False
