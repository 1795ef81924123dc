"""Records whose numbers are rows of one array, so that the scheduler can plan on whole columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value", bound=float)
Item = TypeVar("Item", bound="Record")


class Record:
    """Its `Column` attributes start at 0. They live in a table while the record is in one."""

    width: ClassVar[int] = 0

    def __init__(self) -> None:
        self.index = -1
        self.values: NDArray[np.float64] = np.zeros(self.width)


class Column(Generic[Value]):
    """A numeric attribute of a `Record`."""

    def __init__(self, kind: Callable[[Any], Value]) -> None:
        self.kind = kind

    def __set_name__(self, owner: type[Record], name: str) -> None:
        self.offset, owner.width = owner.width, owner.width + 1

    @overload
    def __get__(self, record: None, owner: type) -> Self: ...
    @overload
    def __get__(self, record: Record, owner: type) -> Value: ...
    def __get__(self, record: Record | None, owner: type) -> Self | Value:
        return self if record is None else self.kind(record.values.item(self.offset))

    def __set__(self, record: Record, value: Value) -> None:
        record.values[self.offset] = value


class Table(Generic[Item]):
    """`table[Segment.status]` is a writable column, with an element for each `index`."""

    def __init__(self, kind: type[Item]) -> None:
        self.records: dict[int, Item] = {}  # by index
        self._values, self._used = np.zeros((0, kind.width)), np.zeros(0, bool)
        self._free: list[int] = []

    def __getitem__(self, column: Column[Any]) -> NDArray[np.float64]:
        return self._values[:, column.offset]

    def indices(self) -> NDArray[np.intp]:
        return self._used.nonzero()[0]

    def select(self, indices: NDArray[np.intp]) -> Callable[[Column[Any]], NDArray[Any]]:
        """Gives a copy of any column, for these records."""
        values = self._values[indices].T
        return lambda column: (
            values[column.offset] > 0 if column.kind is bool else values[column.offset]
        )

    def add(self, record: Item) -> None:
        if not self._free:
            self._grow()
        record.index = index = self._free.pop()
        self._values[index], self._used[index], self.records[index] = record.values, True, record
        record.values = self._values[index]

    def remove(self, record: Item) -> None:
        record.values, self._used[record.index] = record.values.copy(), False
        del self.records[record.index]
        self._free.append(record.index)

    def _grow(self) -> None:
        size, more = len(self._used), max(len(self._used), 16)
        self._values = np.pad(self._values, ((0, more), (0, 0)))
        self._used = np.pad(self._used, (0, more))
        self._free += reversed(range(size, size + more))
        for index, record in self.records.items():
            record.values = self._values[index]
