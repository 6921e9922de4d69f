"""The entry point to masking. Every output gets its masker from :func:`masker_for`.

This module gathers the secrets of a job. What counts as a secret is decided in ``masking``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from ..chunking import chunks
from ..codec import peek, peek_call
from ..codec.annotations import Parameters
from ..codec.signatures import signature_of
from ..errors import DecodeError, NotFound
from ..log import logger
from ..masking import MASK, Masker
from ..masking.names import Names
from ..masking.shapes import items_of
from ..records import BATCH, EMITTED, FINISHED, Record
from ..stores import Query, Store
from ..stores.helpers import resolve
from . import step_log
from .job import JobData
from .step_log import StepEntry

if TYPE_CHECKING:
    from .state import AppState, BoundJob

#: The most parents that are read from the store to show one job, and how many at a time.
MAX_PARENTS_READ, _PARENTS_PER_READ = 50, 10

_parameters: WeakKeyDictionary[BoundJob, Parameters] = WeakKeyDictionary()
#: For each job, whether no parameter is declared as a secret or is named like one.
_harmless_parameters: WeakKeyDictionary[BoundJob, bool] = WeakKeyDictionary()
_tried_imports: WeakSet[AppState] = WeakSet()
_is_reading = ContextVar("flask_jerb.reading_secrets", default=False)
#: For each app, the values of its config when they were last searched, and their secrets.
_configs: WeakKeyDictionary[AppState, tuple[list[Any], Masker]] = WeakKeyDictionary()


class Call(NamedTuple):
    """A job's name and its arguments, whether they come from a job, a schedule or Resque."""

    name: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    #: Whether the stored arguments could not be read.
    damaged: bool = False

    @classmethod
    def stored(cls, name: str, payload: str) -> Call:
        """Read a stored call without loading its models from the app's database."""
        try:
            return cls(name, *peek_call(payload))
        except DecodeError:
            return cls(name, (), {}, damaged=True)


class _Argument(NamedTuple):
    label: str
    value: Any
    #: Whether the argument is always masked, even if its name and its value look harmless.
    secret: bool


class JobWithSecrets(JobData):
    """The base of a running job, which comes across more secrets as it goes on.

    The run has one masker. It reads each source once, and only when something has to be masked.
    """

    __slots__ = ("_masker", "_meta", "_sources", "_sources_read")

    def __init__(self, state: AppState, record: Record) -> None:
        JobData.__init__(self, state, record)
        self._masker: Masker | None = None
        self._sources: list[JobData | StepEntry] = []

    def add_secrets_of(self, source: JobData | StepEntry) -> None:
        """Note a step or another job whose values this job's code can see."""
        self._sources.append(source)

    def add_secret_arguments(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        """Learn the texts that are passed to a step's function under the name of a secret.

        Other values are not searched, because reading a model's fields may query the database.
        """
        if any(isinstance(value, str | bytes) for value in args):
            # Some built-in functions have no signature, and the call may not fit it.
            with suppress(TypeError, ValueError):
                kwargs = signature_of(function).bind_partial(*args).arguments | kwargs
        for name, value in kwargs.items():
            if isinstance(value, str | bytes) and (
                Names(self.state.settings.secret_names).is_secret(name, value)
            ):
                self.masker().learn(value, all_secret=True)

    def secrets_in(self, payload: str) -> list[str]:
        """Return this job's secrets in a call that it enqueues, where they may have any name."""
        # A payload without quotes holds only numbers.
        if '"' not in payload or not (masker := self.masker()).has_learned:
            return []
        call = Call.stored("", payload)
        return masker.learned_in([*call.args, call.kwargs])

    def masker(self) -> Masker:
        if (masker := self._masker) is None:
            masker = masker_for(self.state)
            _learn_job(masker, self.state, self)
            self._meta: object = None
            self._sources_read, self._masker = 0, masker
        # A large parent is read from the store, which may log or trace, and so come back here.
        if self._sources_read < len(self._sources) and not _is_reading.get():
            token = _is_reading.set(True)
            try:
                self._read_sources(masker)
            finally:
                _is_reading.reset(token)
        if self.loaded_meta is not None:
            # The job can change its meta at any time, and it is only encoded when it is saved.
            texts = {
                key: item for key, item in self.loaded_meta.copy().items() if type(item) is str
            }
            if (meta := (self.details.meta, texts)) != self._meta:
                masker.learn([peek_or_note(self.details.meta), texts])
                self._meta = meta
        return masker

    def _read_sources(self, masker: Masker) -> None:
        while (number := self._sources_read) < len(self._sources):
            if isinstance(source := self._sources[number], StepEntry):
                _learn_step(masker, source)
            else:
                with suppress(NotFound):
                    _learn_job(masker, self.state, source)
            # A source counts as read only now, so that no other thread masks without it.
            self._sources_read = number + 1


def masker_for(
    state: AppState,
    subject: JobData | Call | None = None,
    *,
    read_parents: bool = False,
    read_steps: bool = False,
) -> Masker:
    """Return a masker that knows the secrets in the app's config, and a job's or a call's.

    A running job's secrets include those of its steps, and of all the parents that it has loaded.
    For other jobs, ``read_steps`` reads all steps from the store, and ``read_parents`` reads a
    bounded number of parents.
    """
    if isinstance(subject, JobWithSecrets):
        return subject.masker()
    others = [_config_masker(state)]
    if read_steps and isinstance(subject, JobData):
        others.append(_steps_masker(subject))
    masker = Masker(state.settings.secret_names, *others)
    if isinstance(subject, Call):
        _learn_call(masker, state, subject)
    elif subject is not None:
        _learn_job(masker, state, subject)
        if read_parents:
            named = [*subject.details.after, *subject.details.after_finished]
            for record in _first_parents(state.store, named[:MAX_PARENTS_READ]):
                _learn_job(masker, state, JobData(state, record))
    return masker


def masked_arguments(state: AppState, call: Call, masker: Masker) -> dict[str, Any]:
    """Return a call's masked ``args`` and ``kwargs``, and both by name as ``arguments``."""
    args, kwargs = (
        masker.value({a.label: MASK if a.secret and a.value is not None else a.value for a in part})
        for part in _arguments(state, call)
    )
    return {"args": list(args.values()), "kwargs": kwargs, "arguments": args | kwargs}


def unmasked_texts(state: AppState, call: Call) -> Iterator[tuple[str, str]]:
    """Yield each text in a call's arguments with the argument's name, as ``Masker.texts`` does."""
    masker = masker_for(state)
    for part in _arguments(state, call):
        # An argument can name its neighbour, as in ``name="API_KEY", value=...``.
        for label, name, value in items_of({a.label: a.value for a in part if not a.secret}) or ():
            yield from ((label, text) for text in masker.texts(value, name))


def peek_or_note(text: str) -> Any:
    """Decode a stored value for display, or return a note that says it is damaged."""
    with suppress(DecodeError):
        return peek(text)
    return "(damaged)"


def _config_masker(state: AppState) -> Masker:
    # Other objects, such as proxies and clients, may do anything when they are inspected.
    plain = (str, bytes, dict, list, tuple)
    config = {name: v for name, v in state.app.config.copy().items() if type(v) in plain}
    values, masker = _configs.get(state, ([], None))
    if masker is None or [*map(id, values)] != [*map(id, config.values())]:
        masker = Masker(state.settings.secret_names)
        for name, value in config.items():
            masker.learn_setting(str(name), value)
        _configs[state] = [*config.values()], masker
    return masker


@dataclass
class _StepsRead:
    masker: Masker
    count: int = 0


@lru_cache(maxsize=16)
def _steps_read(job: str, restart: object, secret_names: tuple[str, ...]) -> _StepsRead:
    """Whoever watches a job asks again and again, so each time only its new steps are read."""
    return _StepsRead(Masker(secret_names))


def _steps_masker(job: JobData) -> Masker:
    if not step_log.may_exist(job.record, job.details) or job.state.store.missing_additions():
        return Masker()
    read = _steps_read(job.id, job.details.restart, tuple(job.state.settings.secret_names))
    # If the steps are damaged, the job's error says so.
    with suppress(DecodeError):
        for step in step_log.read(job.state.store, job.id, job.details, read.count):
            _learn_step(read.masker, step)
            # The entry of a wait is replaced when the wait ends, so it has to be read again.
            if step.number == read.count and (step.finished_at or step.kind == step_log.REPEATED):
                read.count = step.number + 1
    return read.masker


def _learn_step(masker: Masker, step: StepEntry) -> None:
    if step.result:
        masker.learn_result(step.name, peek_or_note(step.result))


def _learn_job(masker: Masker, state: AppState, job: JobData) -> None:
    record, details = job.whole_record(), job.details
    if not _has_only_harmless_numbers(masker, state, record):
        _learn_call(masker, state, Call.stored(record.name, record.payload))
    for secret in details.secrets:
        masker.learn(secret, all_secret=True)
    for text in (details.meta, details.checkpoint, record.result):
        if text:
            masker.learn(peek_or_note(text))


def _has_only_harmless_numbers(masker: Masker, state: AppState, record: Record) -> bool:
    """Whether the arguments are sure to hold no secret. This spares decoding a call with ids."""
    # A payload without quotes has no text, keyword or object, so it holds only numbers and lists.
    if '"' in record.payload or (function := state.find_job(record.name)) is None:
        return False
    if (harmless := _harmless_parameters.get(function)) is None:
        names = _parameters_of(function).signature.parameters
        declared = _declared_secrets(state, function.name, function)
        harmless = not declared and all(map(masker.is_ordinary_name, names))
        _harmless_parameters[function] = harmless
    return harmless


def _learn_call(masker: Masker, state: AppState, call: Call) -> None:
    for part in _arguments(state, call):
        if others := {a.label: a.value for a in part if not a.secret}:
            masker.learn(others)
        for argument in part:
            if argument.secret:
                masker.learn(argument.value, all_secret=True)


def _arguments(state: AppState, call: Call) -> tuple[list[_Argument], list[_Argument]]:
    """Label a call's positional and keyword arguments, and mark those that are always secret."""
    function = _function_named(state, call.name)
    declared = _declared_secrets(state, function.name if function else call.name, function)
    # Until an event is published, a record holds its name and its value in the form of a call.
    event = str(call.args[0]) if call.name == EMITTED and call.args else ""
    if event and masker_for(state).names_a_secret(event, call.kwargs.get("value")):
        declared.add("value")
    if function is None:
        # Without the signature, any text among the positional arguments may be a password.
        return (
            [_Argument(str(i), v, isinstance(v, str | bytes)) for i, v in enumerate(call.args)],
            [_Argument(name, v, name in declared) for name, v in call.kwargs.items()],
        )
    parameters = _parameters_of(function)

    def argument(place: int | str, value: Any) -> _Argument:
        parameter = parameters.at(place)
        if parameter is not None:
            secret = parameter.name in declared or any(
                name in declared or Names(state.settings.secret_names).is_secret(name, value)
                for name in parameters.possible_names(place)
            )
        else:
            # The argument is for a parameter that only another version of the app has. That
            # parameter's name is unknown, so positional text may be a password.
            secret = isinstance(place, int) and isinstance(value, str | bytes)
        return _Argument(parameters.label(place), value, secret)

    return (
        [argument(*pair) for pair in enumerate(call.args)],
        [argument(*pair) for pair in call.kwargs.items()],
    )


def _declared_secrets(state: AppState, name: str, function: BoundJob | None) -> set[str]:
    settings = state.settings.jobs.get(name, {})
    return {*settings.get("secrets", ()), *(function.options.secrets if function else ())}


def _parameters_of(function: BoundJob) -> Parameters:
    if (parameters := _parameters.get(function)) is None:
        parameters = _parameters[function] = Parameters(function.function)
    return parameters


def _function_named(state: AppState, name: str) -> BoundJob | None:
    if name not in state.registry.by_name_or_alias and state not in _tried_imports:
        _tried_imports.add(state)
        try:
            state.import_jobs()
        except Exception:
            logger.warning("Could not import the jobs to name their arguments.", exc_info=True)
    return state.find_job(name)


def _first_parents(store: Store, named: Sequence[str]) -> Iterator[Record]:
    """Read up to ``MAX_PARENTS_READ`` parents, with each batch replaced by its members."""
    ids: list[str] = []
    for record in resolve(store, named, bodies=False).values():
        if (room := MAX_PARENTS_READ - len(ids)) <= 0:
            break
        if record.status == BATCH:
            query = Query(FINISHED, batch=record.id, oldest_first=True)
            ids += [member.id for member in store.find(query, room, bodies=False)]
        else:
            ids.append(record.id)
    for chunk in chunks(ids, _PARENTS_PER_READ):
        yield from store.get(chunk)
