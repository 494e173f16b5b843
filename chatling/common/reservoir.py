"""Reservoir sampling: a uniform sample of a stream, in one pass and without knowing its length."""

from random import Random


class Reservoir[T]:
    """Every item that is added has the same probability to be in `sample`. The same items give the same sample."""

    def __init__(self, size: int) -> None:
        self.sample: list[T] = []
        self._size, self._count, self._rng = size, 0, Random(0)

    def add(self, item: T) -> None:
        self._count += 1
        if self._count <= self._size:
            self.sample.append(item)
        elif (index := self._rng.randrange(self._count)) < self._size:
            self.sample[index] = item
