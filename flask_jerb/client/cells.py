"""One cell at a time."""

from __future__ import annotations

from ..stores import Store, Swap


def read(store: Store, group: str, name: str) -> str | None:
    return next((cell.value for cell in store.read_cells([group], [name])), None)


def swap(store: Store, group: str, name: str, old: str | None, new: str | None) -> bool:
    return store.swap_cells([Swap(group, name, old, new)])[0]


def put(store: Store, group: str, name: str, value: str | None) -> None:
    """Set the cell whatever it holds. ``None`` removes it."""
    while (old := read(store, group, name)) != value and not swap(store, group, name, old, value):
        pass
