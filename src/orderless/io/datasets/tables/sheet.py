"""The rows of strings that every table format is converted to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Row(NamedTuple):
    """A row with at least one non-empty cell. Its cells are stripped."""

    location: str
    """The position that an editor shows, such as "line 2" or "row 2"."""
    cells: list[str]

    def get_cell(self, column: int) -> str:
        """Return the cell in `column`, or an empty string if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""

    def count_values(self) -> int:
        """Return the number of non-empty cells."""
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Sheet:
    """A candidate for the label table: a worksheet, or a text split at one delimiter."""

    read_rows: Callable[[], Iterable[Row]]
    name: str | None = None
    """The name of a worksheet."""
    delimiter: str | None = None
    """The delimiter of a CSV file."""
    empty_cell_hint: str = ""
    """Appended to the error about an empty cell, if the format has values that read as empty."""
