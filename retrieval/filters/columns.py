"""One field's values in many rows. A row may have none, or several, and of any type."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from retrieval.index.growable import Growable
from schemas.api.where import Comparison, date_in

Mask = NDArray[np.bool_]

NUMBER_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
TEXT_ORDERINGS = {"$gt": pc.greater, "$gte": pc.greater_equal, "$lt": pc.less, "$lte": pc.less_equal}
CONSTANTS = {None: 0, False: 1, True: 2}
CONTAINER = 3  # an object or an empty list: it exists, and equals nothing


class _Values:
    """The values of one type, with the row of each."""

    def __init__(self) -> None:
        self.rows = Growable(np.int32)
        self._is_one_each = True
        """Value n is row n's, so a test of the values is already one of the rows."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, Growable))

    def _add_rows(self, rows: list[int]) -> None:
        self._is_one_each &= rows == list(range(len(self.rows), len(self.rows) + len(rows)))
        self.rows.extend(rows)

    def mark(self, passing: Mask, rows: Mask) -> None:
        """Set the rows that have a passing value."""
        if self._is_one_each:
            rows[: len(passing)] |= passing
        else:
            rows[self.rows.values[passing.nonzero()[0]]] = True


class Texts(_Values):
    """End to end in UTF-8, whose bytes sort as code points do. Equality goes by Python's keyed 64-bit hash."""

    def __init__(self) -> None:
        super().__init__()
        self._hashes, self._bytes, self._offsets = Growable(np.int64), Growable(np.uint8), Growable(np.int64)
        self._offsets.extend([0])

    def add(self, rows: list[int], texts: list[str]) -> None:
        encoded = [text.encode() for text in texts]
        self._offsets.extend(len(self._bytes) + np.cumsum(list(map(len, encoded)), dtype=np.int64))
        self._bytes.extend(np.frombuffer(b"".join(encoded), np.uint8))
        self._hashes.extend(list(map(hash, texts)))
        self._add_rows(rows)

    def array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self._offsets.values), pa.py_buffer(self._bytes.values)]
        return pa.Array.from_buffers(pa.large_string(), len(self.rows), buffers)

    def among(self, texts: Sequence[str]) -> Mask:
        return among(self._hashes.values, list(map(hash, texts)))

    def ordered(self, ordering: str, text: str) -> Mask:
        return np.asarray(TEXT_ORDERINGS[ordering](self.array(), pa.scalar(text, pa.large_string())))


class Numbers(_Values):
    """Each as the nearest float and what that lacks, since ids and nanoseconds need all 64 bits."""

    def __init__(self) -> None:
        super().__init__()
        self.floats, self._remainders = Growable(np.float64), Growable(np.int16)
        self._has_remainders = False

    def add(self, rows: list[int], numbers: list[float]) -> None:
        self.floats.extend(numbers)
        self._remainders.extend(remainders := list(map(_remainder, numbers)))
        self._has_remainders |= any(remainders)
        self._add_rows(rows)

    def among(self, numbers: Sequence[float]) -> Mask:
        passing = among(self.floats.values, list(map(float, numbers)))
        if self._has_remainders or any(map(_remainder, numbers)):
            near = passing.nonzero()[0]
            exact = self.floats.values[near] + 1j * self._remainders.values[near]
            passing[near] = np.isin(exact, [complex(number, _remainder(number)) for number in numbers])
        return passing

    def ordered(self, ordering: str, number: float) -> Mask:
        holds = NUMBER_ORDERINGS[ordering]
        passing: Mask = holds(self.floats.values, float(number))
        if self._has_remainders or _remainder(number):
            near = (self.floats.values == float(number)).nonzero()[0]
            passing[near] = holds(self._remainders.values[near], _remainder(number))
        return passing


class _Constants(_Values):
    def __init__(self) -> None:
        super().__init__()
        self.codes = Growable(np.int8)

    def add(self, rows: list[int], codes: list[int]) -> None:
        self.codes.extend(codes)
        self._add_rows(rows)


class Column:
    def __init__(self) -> None:
        self.texts, self.numbers, self._constants = Texts(), Numbers(), _Constants()
        self._dates = Numbers()
        """The texts that spell a time, once more as instants."""

    @property
    def nbytes(self) -> int:
        return self.texts.nbytes + self.numbers.nbytes + self._constants.nbytes + self._dates.nbytes

    def add(self, rows: Sequence[int], values: Sequence[Any]) -> None:
        """A value for each row. A list stands for its elements."""
        texts: tuple[list[int], list[Any]] = [], []
        numbers: tuple[list[int], list[Any]] = [], []
        constants: tuple[list[int], list[Any]] = [], []
        by_type = {str: texts, int: numbers, float: numbers}
        left = [(row, value) for row, value in zip(rows, values, strict=True) if value is not None]
        for row, value in left:
            if value and type(value) is list:
                left += [(row, element) for element in value]
                continue
            if (found := by_type.get(type(value))) is None:
                found, value = constants, CONTAINER if isinstance(value, list | dict) else CONSTANTS[value]
            found[0].append(row)
            found[1].append(value)
        dates: tuple[list[int], list[Any]] = [], []
        for row, text in zip(*texts, strict=True):
            if (date := date_in(text)) is not None:
                dates[0].append(row)
                dates[1].append(date)
        for values_of_type, found in (
            (self.texts, texts),
            (self.numbers, numbers),
            (self._constants, constants),
            (self._dates, dates),
        ):
            if found[0]:
                values_of_type.add(*found)

    def passing(self, test: Comparison, size: int) -> Mask:
        if test.operator == "$exists":
            return self._existing(size)
        rows = ~self._existing(size) if None in test.constants else np.zeros(size, np.bool_)
        is_equality = test.operator == "$in"
        if test.texts and len(self.texts.rows):
            texts = (
                self.texts.among(test.texts)
                if is_equality
                else self.texts.ordered(test.operator, *test.texts)
            )
            self.texts.mark(texts, rows)
        for numbers, wanted in ((self.numbers, test.numbers), (self._dates, test.dates)):
            if wanted:
                numbers.mark(
                    numbers.among(wanted) if is_equality else numbers.ordered(test.operator, *wanted), rows
                )
        if test.constants:
            codes = [CONSTANTS[constant] for constant in test.constants]
            self._constants.mark(among(self._constants.codes.values, codes), rows)
        return rows

    def _existing(self, size: int) -> Mask:
        rows = np.zeros(size, np.bool_)
        for values in (self.texts, self.numbers):
            values.mark(np.ones(len(values.rows), np.bool_), rows)
        self._constants.mark(self._constants.codes.values != CONSTANTS[None], rows)
        return rows


def among(values: NDArray[Any], wanted: Sequence[float]) -> Mask:
    return np.asarray(values == wanted[0] if len(wanted) == 1 else np.isin(values, wanted))


def _remainder(number: float) -> int:
    return number - int(float(number)) if isinstance(number, int) else 0
