"""Decides from the name of an argument or a field whether its value is a secret."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache

MAX_NAME = 200

_WORD_BREAK = re.compile(
    r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\D)(?=\d)|(?<=\d)(?=\D)"
)

# The patterns below read a name as `words` spells it: "dbPass" is "db pass".
_PASSWORD = re.compile(
    r"pass ?(?:w|phrase|code)|pwd"
    r"|(?<!first )(?<!second )(?<!last )(?<!boarding )(?<!season )\b(?:pass|pw)(?: \d+)?$"
    r"|\b(?:db|smtp|pg|admin|user)pass\b"
)
_SECRET = re.compile(
    r"secret(?!ar|ion)|token(?!i[sz])|credential|authori[sz]ation|cookie(?! ?cutter)"
    r"|(?<!mail )(?<!function )signature|(?:card|social security) ?number|connection ?string"
    r"|\b(?:auth|creds|bearer|[th]?otp|pin|cvv|cvc|ssn|jwt|dsn|mnemonic)\b"
    r"|\b(?:mfa|2 fa|verification|recovery|reset|security|access) codes?$"
    # A key is a secret if it is named for a cryptographic purpose or for a well-known service.
    r"|(?:api|access|private|signing|[ed][ne]cryption|licen[sc]e|auth|master|hmac|ssh|stripe"
    r"|sendgrid|mailgun|twilio|openai|anthropic|\b(?:aes|rsa|tls|ssl|gpg|pgp|fernet|aws|azure"
    r"|github|slack|webhook|admin|app|client|consumer|service|account|subscription|session"
    r"|shared|deploy)) ?keys?\b"
)
#: Most names that end in "id" only describe a secret, but the values of these names grant access.
_SECRET_ID = re.compile(r"(?:session|secret) ?id$")
#: A name that says something about a secret, such as "password_changed_at" or "token_type".
_DESCRIPTION = re.compile(
    r"\b(?:at|date|time|expires|expires in|expiry|expired|ttl|timeout|lifetime|seconds|minutes|days"
    r"|count|length|size|limit|usage|used|type|kind|method|scheme|provider|algorithm|format|policy"
    r"|version|status|required|enabled|ids?|names?|label|field|file|path|stdin|scopes?|user"
    r"|username|email|host|port|domain|region|error|exception|warning|failed)$"
    r"|^(?:has|is|no|use|num) |\b(?:token|auth|authorization) (?:url|uri|endpoint)$"
)
#: The other fields of a set of credentials, which say who connects and to what.
_ADDRESS = re.compile(
    r"\b(?:login|account|tenant|project|server|hostname|address|database|db|dbname|schema|bucket"
    r"|driver|endpoint|url|uri|role|mode|sslmode|from|sender|realm|issuer|audience)$"
)
_LOOKUP_KEY = re.compile(
    r"\b(?:cache|sort|primary|foreign|partition|shard|idempotency|unique|dedupe?|routing|lock|row"
    r"|object|s 3|file|storage|blob|image|redis|hash|lookup|group|public|publishable) key$"
)
#: A position in a list of results, which is often just a number.
_PAGE_TOKEN = re.compile(r"\b(?:page|next|continuation) token$")
_RANDOM = re.compile(r"(?<![a-zA-Z\d])(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{12}|^[sr]k[-_]")


class Kind(Enum):
    ORDINARY = "ordinary"
    #: A secret that people choose, so that it can look like any word.
    PASSWORD = "password"
    SECRET = "secret"
    #: A secret unless it is a number, as in "max_tokens".
    TOKENS = "tokens"
    #: Some other "..._key", or a page's token, which is a secret if its value looks random.
    KEY = "key"


def words(name: str) -> str:
    """Split a name into lower-case words, so that "X-Api-Key" and "xApiKey" compare equal."""
    return _WORD_BREAK.sub(" ", name[-MAX_NAME:]).strip().lower()


class Names:
    """The built-in names of secrets, and the ``extra`` ones that an app adds."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        self.extra = tuple(map(words, extra))

    def kind(self, name: str) -> Kind:
        return _kind(name[-MAX_NAME:], self.extra)

    def is_secret(self, name: object, value: object) -> bool:
        if isinstance(name, bytes):
            name = name.decode(errors="replace")
        if not isinstance(name, str) or (kind := self.kind(name)) is Kind.ORDINARY:
            return False
        if value is None or isinstance(value, bool):
            return False
        if kind is Kind.KEY:
            return isinstance(value, str | bytes) and bool(_RANDOM.search(str(value[:MAX_NAME])))
        return not (kind is Kind.TOKENS and isinstance(value, int | float))


@lru_cache(maxsize=4096)
def is_public_field(name: str) -> bool:
    """Whether this field of a set of credentials, such as "user" or "port", is no secret."""
    name = words(name)
    return bool(_DESCRIPTION.search(name) or _ADDRESS.search(name))


@lru_cache(maxsize=4096)
def _kind(name: str, extra: tuple[str, ...]) -> Kind:
    name = words(name)
    for added in extra:
        if f" {added} " in f" {name} " or added.replace(" ", "") == name.replace(" ", ""):
            return Kind.PASSWORD
    if _SECRET_ID.search(name):
        return Kind.SECRET
    if _PASSWORD.search(name):
        kind = Kind.PASSWORD
    elif _PAGE_TOKEN.search(name):
        kind = Kind.KEY
    elif _SECRET.search(name):
        kind = Kind.TOKENS if "tokens" in name else Kind.SECRET
    elif name.endswith(" key") and not _LOOKUP_KEY.search(name):
        kind = Kind.KEY
    else:
        return Kind.ORDINARY
    return Kind.ORDINARY if _DESCRIPTION.search(name) else kind
