"""The result of a suite."""

from dataclasses import dataclass, field


@dataclass
class Table:
    """Figures by row and column, and the reason for each that is missing."""

    title: str
    columns: list[str]
    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    faults: dict[str, dict[str, str]] = field(default_factory=dict)

    def markdown(self) -> str:
        """Return the table, with its faults listed below it."""
        cells = [[self.title, *self.columns], ["---", *["---:"] * len(self.columns)]]
        cells += [[row, *(self._cell(row, column) for column in self.columns)] for row in self.rows]
        lines = [f"| {' | '.join(line)} |" for line in cells]
        notes = [
            f"- {column} on {row}: {reason}"
            for row, reasons in self.faults.items()
            for column, reason in reasons.items()
        ]
        return "\n".join([*lines, "", *notes]).rstrip()

    def _cell(self, row: str, column: str) -> str:
        value = self.rows[row].get(column)
        if value is None:
            return "failed" if column in self.faults.get(row, {}) else ""
        return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
