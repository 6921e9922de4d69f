"""Translates the options in the URLs that hosts hand out into arguments for the driver.

An option is translated, passed on, or known to have no bearing on the store. Any other is refused,
because dropping it could weaken the connection or lead to another database.
"""

from __future__ import annotations

import inspect
import os
import re
import ssl
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Final

from ...errors import ConfigError
from ...log import logger, quote

Options = dict[str, Any]

#: Hints for other clients' pools and statement caches. The store detects a pooler, reconnects and
#: chooses its character set and time zone by itself.
_WITHOUT_EFFECT: Final = frozenset(
    {"pgbouncer", "supa", "workaround", "connection_limit", "pool_timeout", "reconnect"}
    | {"statement_cache_size", "prepared_statement_cache_size", "prepare_threshold"}
    | {"uselibpqcompat", "encoding", "use_pure"}
    | {"autoreconnect", "useunicode", "characterencoding", "servertimezone"}
)
#: The spellings of each TLS mode, under libpq's name for it.
_MODES: Final = {
    "disable": ("disabled", "false", "0"),
    "allow": (),
    "prefer": ("preferred",),
    "require": (
        *("required", "no-verify", "skip-verify", "accept-invalid-certs"),
        '{"rejectunauthorized":false}',
    ),
    "verify-ca": (),
    "verify-full": ("verify-identity", "strict", "true", "1", '{"rejectunauthorized":true}'),
}
_MODE_OPTIONS: Final = ("sslmode", "ssl_mode", "sslaccept", "ssl", "tls")
#: Connector/J's switches, with the mode that each asks for when it is on and when it is off.
#: Connector/J itself may go on without TLS despite ``useSSL=true``, which few people expect.
_MODE_SWITCHES: Final = {
    "usessl": {True: "require", False: "disable"},
    "requiressl": {True: "require"},
    "verifyservercertificate": {True: "verify-ca"},
}
_MYSQLCLIENT_MODES: Final = dict(
    zip(
        _MODES,
        ("DISABLED", "PREFERRED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"),
        strict=True,
    )
)
_MYSQLCLIENT_OPTIONS: Final = frozenset(
    {"host", "port", "user", "password", "passwd", "database", "db", "unix_socket", "charset"}
    | {"connect_timeout", "read_timeout", "write_timeout", "compress", "init_command", "sql_mode"}
    | {"read_default_file", "read_default_group", "use_unicode", "client_flag", "local_infile"}
    | {"auth_plugin", "binary_prefix", "collation", "multi_statements", "autocommit"}
)


def is_security_option(name: str) -> bool:
    prefixes = ("ssl", "tls", "channel_binding", "gssenc", "require_auth", *_MODE_SWITCHES)
    return name.lower().startswith(prefixes)


def translate(given: Mapping[str, Any], driver: str) -> tuple[Options, Options]:
    """Return the options that stay in the URL, and the ``connect_args`` that replace the others."""
    options = {name.lower().replace("-", "_"): value for name, value in given.items()}
    options = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT}
    if "timeout" in options:
        options.setdefault("connect_timeout", options.pop("timeout"))
    if driver.startswith("psycopg"):
        arguments = _for_libpq(options, driver)
    else:
        arguments = _for_mysql(options, driver)
    for name, value in options.items():
        if not isinstance(value, str | int | tuple):
            raise _refusal(name, driver)
    return {k: v if isinstance(v, tuple) else str(v) for k, v in options.items()}, arguments


def _refusal(name: str, driver: str) -> ConfigError:
    return ConfigError(
        f"The job store's driver, {driver}, cannot honour the connection option {quote(name)}."
        " Set JERB_URL to a URL without it, or with that driver's equivalent."
    )


def _values(value: object) -> list[str]:
    """Return an option's values in one spelling. It has several if the URL repeats it."""
    values = value if isinstance(value, tuple) else (value,)
    return [str(each).lower().replace("_", "-").replace(" ", "") for each in values]


def _take_switch(options: Options, name: str) -> bool:
    values = set(_values(options.pop(name)))
    if values <= {"true", "1", "yes", "on", "required"}:
        return True
    if values <= {"false", "0", "no", "off", "none"}:
        return False
    raise ConfigError(f"The connection option {name!r} must be either true or false.")


def _take_mode(options: Options) -> str | None:
    """Remove the options that name a TLS mode, and return the strictest of their modes."""
    modes = []
    for name, meanings in _MODE_SWITCHES.items():
        if name in options and (mode := meanings.get(_take_switch(options, name))):
            modes.append(mode)
    for name in _MODE_OPTIONS:
        if not isinstance(options.get(name), str | bool | tuple):
            continue
        for text in _values(options.pop(name)):
            found = [mode for mode, others in _MODES.items() if text in (mode, *others)]
            if not found:
                raise ConfigError(
                    f"The connection option {name!r} must be one of {', '.join(_MODES)}."
                )
            modes += found
    return max(modes, key=list(_MODES).index, default=None)


def _for_libpq(options: Options, driver: str) -> Options:
    _libpq_tls(options)
    if path := options.pop("unix_sock", None):
        # pg8000 names the socket's file, and libpq its folder and port.
        options["host"], _, port = path.partition("/.s.PGSQL.")
        options["port"] = port or "5432"
    # "public" is in the default search path, and a pooler would refuse the setting.
    if (schema := options.pop("schema", "public")) != "public":
        if not re.fullmatch(r"[\w-]+", str(schema)):
            raise _refusal("schema", driver)
        options["options"] = f'{options.get("options", "")} -csearch_path="{schema}"'.strip()
    module = import_module(driver)
    parse = module.conninfo.conninfo_to_dict if driver == "psycopg" else module.extensions.parse_dsn
    for name in options.keys() - {"plugin"}:
        try:
            parse(f"{name}=1")
        except module.Error:
            raise _refusal(name, driver) from None
    return {}


def _libpq_tls(options: Options) -> None:
    """Rewrite the TLS options as libpq's ``sslmode`` and ``sslrootcert``."""
    # In libpq's own verifying modes, the authority is by default ~/.postgresql/root.crt.
    has_authority = "sslrootcert" in options or any(
        mode in ("verify-ca", "verify-full") for mode in _values(options.get("sslmode"))
    )
    # To libpq, ssl=true in a URL only requires TLS. To other clients it also asks for verification,
    # as does asyncpg's argument ssl=True. So a URL verifies if it has an authority to verify with.
    is_unclear = options.get("ssl") is not True and set(_values(options.get("ssl"))) == {"true"}
    if is_unclear and not has_authority:
        options["ssl"] = "require"
    if mode := _take_mode(options):
        options["sslmode"] = mode
        # Other clients verify against the system's authorities, and libpq does so only if told.
        if mode == "verify-full" and not has_authority:
            options["sslrootcert"] = "system"
        if mode == "require" and is_unclear:
            logger.warning(
                "With ssl=true, the job store's connection is encrypted, but its server is not"
                " verified. To verify it, add sslrootcert=system or sslrootcert=FILE to the URL."
                " Otherwise, write sslmode=require in place of ssl=true."
            )
    if options.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so the name must be checked too.
        options["sslmode"] = "verify-full"
        # The OpenSSL in psycopg's binary wheels does not know where this system keeps its
        # authorities, but Python's does. A folder cannot be passed on, so if the environment names
        # one, OpenSSL is left to read it.
        if not os.environ.get("SSL_CERT_DIR"):
            options["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"


def _for_mysql(options: Options, driver: str) -> Options:
    for alias in ("socket", "socketpath"):
        if alias in options:
            options["unix_socket"] = options.pop(alias)
    # The drivers always fetch the server's public key when they need it, and cannot be told not to.
    if _values(options.get("allowpublickeyretrieval")) == ["true"]:
        del options["allowpublickeyretrieval"]
    arguments = _mysql_tls(options, driver)
    known = _MYSQLCLIENT_OPTIONS
    if driver == "pymysql":
        known = frozenset(inspect.signature(import_module(driver).connect).parameters)
    if unknown := options.keys() - known - {"plugin"}:
        raise _refusal(min(unknown), driver)
    return arguments


def _mysql_tls(options: Options, driver: str) -> Options:
    """Remove the TLS options, and return the driver's arguments for them."""
    if isinstance(options.get("ssl"), ssl.SSLContext) and driver == "pymysql":
        return {"ssl": options.pop("ssl")}
    if isinstance(options.get("ssl"), dict):
        options |= {f"ssl_{name}": value for name, value in options.pop("ssl").items()}
    names = ("ca", "capath", "cert", "key", "cipher")
    files = {name: value for name in names if (value := options.pop(f"ssl_{name}", None))}
    flags = {
        name: _take_switch(options, f"ssl_{name}")
        for name in ("disabled", "verify_cert", "verify_identity", "check_hostname")
        if f"ssl_{name}" in options
    }
    has_authority = "ca" in files or "capath" in files
    mode = _take_mode(options)
    checks_name = flags.get("verify_identity", flags.get("check_hostname"))
    if checks_name:
        mode = "verify-full"
    elif mode is None and has_authority:
        mode = "verify-full" if checks_name is None and driver == "pymysql" else "verify-ca"
    elif mode != "verify-full" and (flags.get("verify_cert") or has_authority):
        mode = "verify-ca"
    elif mode is None:
        mode = "disable" if flags.get("disabled") else "require" if files else None

    if mode is None:
        return {}
    if driver == "mysqldb":
        return {"ssl_mode": _MYSQLCLIENT_MODES[mode], **({"ssl": files} if files else {})}
    if mode in ("disable", "allow", "prefer"):
        return {"ssl_disabled": mode == "disable"}
    try:
        return {"ssl": _tls_context(mode, files, options.pop("ssl_key_password", None))}
    except OSError as error:
        given = ", ".join(f"ssl_{name}" for name in files)
        raise ConfigError(f"The connection options {given} cannot be used: {error}") from error


def _tls_context(mode: str, files: Options, password: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=files.get("ca"), capath=files.get("capath"))
    # The certificates that MySQL generates fail the strict checks that Python 3.13 turns on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "verify-full"
    if mode == "require":
        context.verify_mode = ssl.CERT_NONE
    if "cert" in files:
        context.load_cert_chain(files["cert"], files.get("key"), password)
    if "cipher" in files:
        context.set_ciphers(files["cipher"])
    return context
