"""The management layer behind the dashboard, the JSON API and the command line.

What comes back as a dict can be dumped as JSON, with times as ISO 8601 text and durations in
seconds, and has its secrets masked. It is not made safe for a terminal: pass text through
``log.printable``. Where a function takes ``counts``, those are ``counting.counts`` unless given.
"""
