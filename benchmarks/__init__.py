"""Jerb beside its peers: `make bench`, or `make bench ARGS=--help`."""
