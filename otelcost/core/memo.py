"""A bounded cache for the per-span path, where a hit must cost no more than a dict look-up."""

from collections.abc import Callable


class Memo[K, V](dict[K, V]):
    """functools.lru_cache is several times slower on a hit. This one simply starts over when full."""

    __slots__ = ("_compute", "_limit")

    def __init__(self, compute: Callable[[K], V], limit: int = 4096) -> None:
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: K) -> V:
        if len(self) >= self._limit:
            self.clear()
        value = self[key] = self._compute(key)
        return value
