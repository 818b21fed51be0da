"""What the readers of one load share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from jobs.ingest.rows import RowFormat


@dataclass
class Reading:
    row_format: RowFormat
    remark: Callable[[str], None]
    skipped: Counter[str] = field(default_factory=Counter)
    """What became no memory, by a name in the plural."""
    openings: Counter[str] = field(default_factory=Counter)
    """How many conversations without an id have begun with the same words, by their hash."""
    owners: set[str] = field(default_factory=set)
    """Those whom the files name, and whose memories `--scope` puts together."""
