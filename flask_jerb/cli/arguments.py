"""From words on a command line to a job's arguments. Each parameter's annotation decides."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
from flask import current_app

from ..client.insight.durations import read_duration
from ..codec.parameters import Parameters, Place
from ..errors import ConfigError
from ..parsing import read_bool


class _Word(NamedTuple):
    """As typed, unlike a value from JSON."""

    text: str


def read_call(
    function: Callable[..., Any],
    words: Sequence[str],
    json_args: Sequence[Any],
    json_kwargs: Mapping[str, Any],
) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = list(json_args), dict(json_kwargs)
    for word in words:
        key, equals, text = word.partition("=")
        if not (equals and key.isidentifier()):
            args.append(_Word(word))
        elif key in kwargs:
            raise ConfigError(f"The argument {key} is given twice.")
        else:
            kwargs[key] = _Word(text)
    parameters = Parameters(function)
    try:
        parameters.check(tuple(args), kwargs)
    except TypeError as error:
        raise ConfigError(str(error)) from None

    def read(place: Place, given: Any) -> Any:
        hint = _hint(function, parameters.at(place))
        try:
            return (
                _from_text(given.text, hint) if isinstance(given, _Word) else _convert(given, hint)
            )
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            wanted = hint.__name__ if isinstance(hint, type) else hint
            raise ConfigError(
                f"The argument {parameters.label(place)} takes {wanted}. {error}"
            ) from None

    return [read(*item) for item in enumerate(args)], {k: read(k, v) for k, v in kwargs.items()}


def _hint(function: Callable[..., Any], parameter: inspect.Parameter | None) -> Any:
    if parameter is None:
        return Any
    if parameter.annotation is not parameter.empty:
        # One at a time, since another may name what is imported only for type checkers.
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        with suppress(NameError, AttributeError):
            namespace = getattr(inspect.unwrap(function), "__globals__", {})
            return get_type_hints(holder, namespace)["hint"]
    return type(parameter.default) if type(parameter.default) in (str, bool) else Any


def _from_text(text: str, hint: Any) -> Any:
    hint = getattr(hint, "__supertype__", hint)
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if str in choices:
        return text
    if NoneType in choices and text.strip().lower() in ("null", "none"):
        return None
    if len(others := [choice for choice in choices if choice is not NoneType]) == 1:
        hint = others[0]
    if hint is bytes:
        return os.fsencode(text)
    if hint is bool:
        return read_bool(text, "It")
    if hint is timedelta:
        return timedelta(seconds=read_duration(text, "It"))
    if hint in (int, float):
        with suppress(ValueError):
            return hint(text)
    if isinstance(hint, type) and issubclass(hint, Enum):
        named = {name.lower(): member for name, member in hint.__members__.items()}
        with suppress(KeyError):
            return ({str(m.value): m for m in hint} | dict(hint.__members__))[text.strip()]
        with suppress(KeyError):
            return named[text.strip().lower()]
    if hint not in (Any, object):
        # Text first, so that a Decimal keeps its digits.
        with suppress(msgspec.ValidationError):
            return _convert(text.strip(), hint)
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        value = text
    return _convert(value, hint)


def _convert(value: Any, hint: Any) -> Any:
    if hint in (Any, object):
        return value
    return msgspec.convert(value, hint, strict=False, str_keys=True, dec_hook=_build)


def _build(cls: Any, value: Any) -> Any:
    """The classes that the codec can store and msgspec does not know."""
    if hasattr(cls, "model_validate"):
        try:
            return cls.model_validate(value)
        except ValueError as error:
            # pydantic's own message quotes the input, which may hold a secret.
            found = error.errors()  # type: ignore[attr-defined]
            text = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in found)
            raise ValueError(text) from None
    if hasattr(cls, "__mapper__"):
        columns = cls.__mapper__.primary_key
        key = _convert(value, columns[0].type.python_type if len(columns) == 1 else tuple)
        if (row := current_app.extensions["sqlalchemy"].session.get(cls, key)) is None:
            raise ValueError("No row has that primary key.")
        return row
    raise TypeError("A command line cannot make one. Enqueue the job from `flask shell`.")
