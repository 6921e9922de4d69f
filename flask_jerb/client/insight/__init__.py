"""The management layer behind the dashboard, the JSON API and the command line.

Every function takes the app's ``Runtime`` first. What comes back as a dict can be dumped as JSON,
with times as ISO 8601 text and durations in seconds, and has its secrets masked. It is not made
safe for a terminal: pass text through ``log.printable``. A bad parameter raises a ``ConfigError``
that names it. Where a function takes ``counts``, those are ``counting.counts`` unless given.

health
    ``check(runtime)``: ``status``, ``queue_depth``, ``workers``, ``reasons``. It reports a store
    that is down instead of raising.
search
    ``read_filter(status=, queue=, name=, exception=, batch=, id=)`` makes a ``Filter``.
    ``page(runtime, filter, limit, cursor)`` gives ``.records`` and the next ``.cursor``.
    ``total(filter, counts)`` is how many match, if the counts can tell.
views
    ``summary(runtime, record)`` for a list and ``detail(runtime, record)`` for one job;
    ``find(runtime, id)`` gives the record or raises ``NotFound``. Also ``queue``,
    ``worker`` and ``schedule``.
bulk
    ``ACTIONS`` maps retry, cancel and delete to their functions. ``steps(runtime, action,
    filter)`` applies one to all that match, yielding progress; ``for_a_while`` stops in time.
failures
    ``groups(runtime)``: failed and retrying jobs by name and exception. A group's ``status``,
    ``name`` and ``exception`` are the filter for acting on it.
metrics, prometheus
    ``metrics.summary(runtime)``, ``metrics.job_types(runtime)``, ``prometheus.render(runtime)``.
masking
    ``Masker``, which hides one job's secrets in values and text.
"""
