"""The result of a suite."""

from dataclasses import dataclass, field


@dataclass
class Table:
    """Figures by row and column. A fault reads "what the cell shows: the reason"."""

    title: str
    columns: list[str]
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    faults: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        """Return the table, with its notes and faults listed below it."""
        cells = [[self.title, *self.columns], ["---", *["---:"] * len(self.columns)]]
        cells += [[row, *(self._cell(row, column) for column in self.columns)] for row in self.rows]
        lines = [f"| {' | '.join(line)} |" for line in cells]
        faults = [
            f"{column} on {row}: {reason}"
            for row, reasons in self.faults.items()
            for column, reason in reasons.items()
        ]
        return "\n".join([*lines, "", *(f"- {note}" for note in self.notes + faults)]).rstrip()

    def _cell(self, row: str, column: str) -> str:
        value = self.rows[row].get(column)
        if value is None:
            return self.faults.get(row, {}).get(column, "").partition(":")[0]
        return figure(value)


def figure(value: float) -> str:
    """Return a number with at least three digits, unless it is a count."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
