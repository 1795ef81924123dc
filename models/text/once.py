"""Loads a library or a table on first use, from whichever thread asks first."""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def once(load: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but threads that arrive together wait for a single load."""
    lock = threading.Lock()
    cached = cast(Callable[P, T], cache(load))

    @wraps(load)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            return cached(*args, **kwargs)

    return locked
