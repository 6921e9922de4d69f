"""A stored call, read for display without touching the app's database."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from ...codec import peek, peek_call
from ...codec.parameters import Parameters
from ...details import read_details
from ...errors import DecodeError
from ...log import logger
from ...records import Record
from .masking import MASK, Masker

if TYPE_CHECKING:
    from ..definition import JobFunction
    from ..runtime import Runtime

_parameters: WeakKeyDictionary[JobFunction[..., Any], Parameters] = WeakKeyDictionary()
_tried_imports: WeakSet[Runtime] = WeakSet()


class Call:
    """The record needs its bodies. ``Call(runtime, record).masker.text(...)`` masks any text."""

    def __init__(self, runtime: Runtime, record: Record) -> None:
        self.details = read_details(record)
        self.damaged = False
        try:
            args, self._kwargs = peek_call(record.payload)
        except DecodeError:
            args, self._kwargs, self.damaged = [], {}, True
        self.meta = peek_or_note(self.details.meta) or {}
        self.masker = Masker(self._kwargs, self.meta)
        if parameters := _parameters_of(runtime, record.name):
            self._args = {parameters.label(place): arg for place, arg in enumerate(args)}
        else:
            # Without the signature, any text among them may be a password.
            self._args = {}
            for place, arg in enumerate(args):
                self.masker.learn(arg, secret=(hidden := isinstance(arg, str | bytes)))
                self._args[str(place)] = MASK if hidden else arg
        self.masker.learn(self._args, secret=False)

    def arguments(self) -> dict[str, Any]:
        """``args`` and ``kwargs`` as they were passed, and all ``arguments`` by name."""
        args, kwargs = self.masker.value(self._args), self.masker.value(self._kwargs)
        return {"args": list(args.values()), "kwargs": kwargs, "arguments": args | kwargs}


def peek_or_note(text: str) -> Any:
    with suppress(DecodeError):
        return peek(text)
    return "(damaged)"


def _parameters_of(runtime: Runtime, name: str) -> Parameters | None:
    if name not in runtime.registry.by_any_name and runtime not in _tried_imports:
        try:
            runtime.import_jobs()
        except Exception:
            logger.warning("Could not import the jobs to name their arguments.", exc_info=True)
        _tried_imports.add(runtime)
    if (function := runtime.registry.by_any_name.get(name)) is None:
        return None
    if function not in _parameters:
        _parameters[function] = Parameters(function.function)
    return _parameters[function]
