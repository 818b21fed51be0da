"""Reading Parquet, as the rows that JSON would give."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from jobs.ingest.pieces import PIECE_BYTES, Location
from jobs.ingest.readers.sources import Source
from schemas.errors import invalid

ROWS_PER_READ = 2048
PANDAS_INDEX = "__index_level_0__"


class Rows(NamedTuple):
    start: Location
    rows: pa.RecordBatch

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes)

    def values(self) -> Iterator[tuple[int, object]]:
        names = self.rows.column_names
        columns = list(map(self._column, names, self.rows.columns))
        return enumerate(
            (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)), self.start.number
        )

    def _column(self, name: str, column: pa.Array) -> list[object]:
        try:
            if pa.types.is_timestamp(column.type):  # Python has no nanoseconds
                column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
            # Times become ISO 8601, and the NaN by which data frames mark a gap becomes null.
            return list(
                orjson.loads(orjson.dumps(column.to_pylist(maps_as_pydicts="strict"), default=_digits))
            )
        except (TypeError, ValueError, KeyError, OverflowError) as error:
            reason = (
                f"cannot be read as JSON values ({error}); convert this column of {column.type}, or drop it"
            )
            raise self.start.refusal(invalid([name], reason)) from None


def _digits(value: object) -> str:
    """A float would round a decimal."""
    if isinstance(value, Decimal):
        return str(value)
    raise TypeError


def parquet_pieces(source: Source) -> Iterator[Rows]:
    number = 1
    try:
        with source.open() as file:
            parquet = pq.ParquetFile(file, buffer_size=PIECE_BYTES, pre_buffer=False)
            names = [name for name in parquet.schema_arrow.names if name != PANDAS_INDEX]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise invalid([], f"{source.name} has two columns named {repeated[0]!r}")
            for rows in parquet.iter_batches(ROWS_PER_READ):
                yield Rows(Location(source.name, "row", number), rows.select(names))
                number += len(rows)
    except (OSError, pa.ArrowException) as error:
        raise invalid(
            [], f"cannot read {source.name} as Parquet: {getattr(error, 'strerror', None) or error}"
        ) from None
