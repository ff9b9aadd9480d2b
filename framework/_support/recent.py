"""A dict that does not grow for ever."""

from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def keep(items: dict[Key, Item], key: Key, item: Item, most: int) -> Item:
    """Put an item in as the newest, and let go of the oldest beyond `most`."""
    items.pop(key, None)
    items[key] = item
    for old in list(items)[:-most] if len(items) > most else ():
        items.pop(old, None)  # another thread may have been first
    return item
