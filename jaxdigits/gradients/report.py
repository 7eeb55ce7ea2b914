"""The result of a gradient check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One parameter array. Errors are relative, and None where there was nothing to compare.

    `kinks` counts the central differences, out of `probes`, that straddled a kink and were set aside.
    """

    name: str
    shape: tuple[int, ...]
    ok: bool
    manual_vs_auto: float | None
    manual_vs_numeric: float | None
    auto_vs_numeric: float | None
    worst_index: tuple[int, ...]
    probes: int
    kinks: int
    cause: str | None = None
    float32_vs_float64: float | None = None


@dataclass(frozen=True)
class GradientReport:
    """A row for each parameter array. It prints as a table.

    `first_fault` is the layer, counted back from the loss, where the backward pass first goes wrong.
    `kinks` counts ReLU inputs of exactly 0, and `ties` the pooling blocks with more than one maximum.
    """

    parameters: tuple[Row, ...]
    first_fault: str | None = None
    kinks: int = 0
    ties: int = 0
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(row.ok for row in self.parameters)

    @property
    def faulty(self) -> list[str]:
        """The names of the arrays that failed."""
        return [row.name for row in self.parameters if not row.ok]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        headings = [
            "array",
            "shape",
            "manual:auto",
            "manual:numeric",
            "auto:numeric",
            "float32",
            "worst at",
            "kinks",
            "",
        ]
        cells = [headings, *map(_cells, self.parameters)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
        lines += ["", *(f"{row.name}: {row.cause}." for row in self.parameters if row.cause), *self.notes]
        if self.kinks or self.ties:
            lines.append(
                f"{self.kinks:,} ReLU inputs are exactly 0 and {self.ties:,} pools are tied. Neither is a fault."
            )
        count = len(self.parameters)
        lines.append(f"OK: all {count} arrays agree." if self.ok else f"FAULT in {len(self.faulty)} of {count} arrays.")
        return "\n".join(lines)

    __repr__ = __str__


def _cells(row: Row) -> list[str]:
    errors = (row.manual_vs_auto, row.manual_vs_numeric, row.auto_vs_numeric, row.float32_vs_float64)
    return [
        row.name,
        "x".join(map(str, row.shape)) or "scalar",
        *("-" if error is None else f"{error:.1e}" for error in errors),
        ",".join(map(str, row.worst_index)),
        f"{row.kinks}/{row.probes}",
        "ok" if row.ok else "FAULT",
    ]
