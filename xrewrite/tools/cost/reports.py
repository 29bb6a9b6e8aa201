"""Estimates as text, JSON and CSV."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xrewrite.costmodel.estimate import Cost, Estimate, costliest, summed
from xrewrite.errors import printable
from xrewrite.tools.console import format_bytes, format_count, format_seconds, plural


class Cell(NamedTuple):
    text: str
    number: float | None = None


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def render(estimates: Sequence[Estimate], format: str, top: int) -> str:
    if format == "html":
        from xrewrite.tools.cost.page import render_page

        return render_page(estimates)
    if format == "csv":
        return _csv(estimates)
    if format == "json":
        documents = [_document(estimate) for estimate in estimates]
        both = dict(zip(("before", "after"), documents))
        return json.dumps(documents[0] if len(documents) == 1 else both) + "\n"
    if len(estimates) == 1:
        (estimate,) = estimates
        tables = [op_table(estimate), node_table(estimate, top)]
    else:
        tables = comparison_tables(*estimates)
    sections = ["\n".join(summary(e)) for e in estimates] + [_aligned(t) for t in tables if t.rows]
    return printable("\n\n".join(sections)) + "\n"


# For programs


def _fields(cost: Cost) -> dict[str, Any]:
    return {key: value for key, value in cost._asdict().items() if value is not None}


def _document(estimate: Estimate) -> dict[str, Any]:
    total = {k: v for k, v in _fields(estimate.total).items() if k not in ("name", "op")}
    if estimate.measured and estimate.speedup:
        total["measured_seconds"] = estimate.measured.median
        total["measured_quartiles"] = [estimate.measured.low, estimate.measured.high]
        total["speedup"] = estimate.speedup._asdict()
    return {
        "source": estimate.source,
        "hardware": estimate.hardware.name,
        "threads": estimate.threads,
        "dims": estimate.sizes,
        "assumed": estimate.assumed,
        "formulas": estimate.formulas,
        "total": total | estimate.figures,
        "ops": list(map(_fields, estimate.ops)),
        "unknown": [unknown._asdict() for unknown in estimate.unknown],
    }


def _csv(estimates: Sequence[Estimate]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run a name that starts like a formula."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        return f"'{value}" if is_formula else value

    writer = csv.DictWriter(text := io.StringIO(), [*Cost._fields, "source"], lineterminator="\n")
    writer.writeheader()
    for estimate in estimates:
        unknown = ({"name": u.name, "op": u.op, "bound": "unknown"} for u in estimate.unknown)
        for row in (*map(_fields, estimate.ops), *unknown):
            row["source"] = estimate.source
            writer.writerow(
                {k: inert(printable(v) if isinstance(v, str) else v) for k, v in row.items()}
            )
    return text.getvalue()


# For people


def summary(estimate: Estimate) -> Iterator[str]:
    total, hardware = estimate.total, estimate.hardware
    origin = "measured" if hardware.measured else "from a data sheet"
    threads = f", {estimate.threads} threads" if estimate.threads > 1 else ""
    yield f"{estimate.source} on {hardware.name} ({origin}){threads}"
    if estimate.sizes:
        sizes = [
            f"{n}={size}{' (assumed)' if n in estimate.assumed else ''}"
            for n, size in estimate.sizes.items()
        ]
        more = f" and {len(sizes) - 12} more (see --json)" if len(sizes) > 12 else ""
        yield f"  sizes: {', '.join(sizes[:12])}{more}"
    yield (
        f"  {format_count(total.flops, 'FLOP')} ({format_count(total.matrix_flops, 'FLOP')} in "
        f"products), {format_bytes(total.bytes)} moved, {format_seconds(total.seconds)} predicted"
    )
    if (
        0 < len(formula := estimate.formulas.get("matrix_flops", "")) < 200
        and not formula.isdecimal()
    ):
        yield f"  FLOPs in products = {formula}"
    if estimate.figures:
        yield "  " + ", ".join(_figure(*item) for item in estimate.figures.items())
    if total.measured_seconds is not None:
        yield f"  measured: {format_seconds(total.measured_seconds)} in these calls"
    if estimate.measured:
        low, median, high = map(format_seconds, estimate.measured)
        error = total.seconds / estimate.measured.median - 1
        yield f"  measured: {median} (quartiles {low} to {high}), predicted {error:+.0%}"
    if estimate.unknown:
        yield f"  not counted, so the totals are too low: {plural(len(estimate.unknown), 'node')}"
        for unknown in estimate.unknown[:10]:
            yield f"    {unknown.op} {unknown.name!r}: {unknown.reason}"


def _figure(name: str, value: float) -> str:
    what, _, unit = name.rpartition("_")
    format = {"bytes": format_bytes, "seconds": format_seconds}.get(unit)
    return (
        f"{what.replace('_', ' ')} {format(value)}" if format else f"{name} {format_count(value)}"
    )


def _cost_cells(cost: Cost, whole: Cost) -> list[Cell]:
    share = cost.seconds / whole.seconds if whole.seconds else 0.0
    cells = [
        Cell(format_count(cost.flops), cost.flops),
        Cell(format_bytes(cost.bytes), cost.bytes),
        Cell(format_seconds(cost.seconds), cost.seconds),
        Cell(f"{share:.1%}", share),
        Cell(cost.bound),
    ]
    if (measured := cost.measured_seconds) is not None:
        rate = cost.flops / measured / 1e12 if measured else 0.0
        cells += (
            Cell(format_seconds(measured), measured),
            Cell(f"{rate:.3g}" if rate else "-", rate),
        )
    return cells


def _cost_columns(whole: Cost) -> list[str]:
    measured = ["Measured", "TFLOP/s"] if whole.measured_seconds is not None else []
    return ["FLOPs", "Bytes", "Predicted", "Share", "Bound", *measured]


def op_table(estimate: Estimate) -> Table:
    whole = estimate.total
    rows = [
        [Cell(cost.op), Cell(f"{cost.calls:,}", cost.calls), *_cost_cells(cost, whole)]
        for cost in estimate.by_op()
    ]
    return Table("By op type", ["Op", "Count", *_cost_columns(whole)], rows)


def node_table(estimate: Estimate, top: int | None) -> Table:
    whole = estimate.total
    rows = [
        [Cell(c.name), Cell(c.op), *_cost_cells(c, whole)] for c in costliest(estimate.ops)[:top]
    ]
    return Table("Costliest nodes", ["Node", "Op", *_cost_columns(whole)], rows)


def comparison_tables(before: Estimate, after: Estimate) -> list[Table]:
    sides = [{cost.op: cost for cost in (*e.by_op(), e.total)} for e in (before, after)]
    rows = []
    for op in sorted(sides[0] | sides[1], key="total".__eq__):
        old, new = (side.get(op) or summed(op, []) for side in sides)
        row = [Cell(op)]
        for field, format in (("calls", str), ("flops", format_count), ("seconds", format_seconds)):
            row += (
                Cell(format(value), value) for value in (getattr(old, field), getattr(new, field))
            )
        rows.append(row)
    columns = [
        f"{what} {when}" for what in ("Count", "FLOPs", "Time") for when in ("before", "after")
    ]
    speeds = []
    if after.total.seconds:
        speeds.append(
            [Cell("predicted"), Cell(f"{before.total.seconds / after.total.seconds:.3f}x")]
        )
    if after.speedup:
        low, median, high = after.speedup
        speeds.append(
            [Cell("measured"), Cell(f"{median:.3f}x (quartiles {low:.3f} to {high:.3f})")]
        )
    return [
        Table("By op type", ["Op", *columns], rows),
        Table("Relative speed", ["", "After"], speeds),
    ]


def _aligned(table: Table) -> str:
    def shortened(text: str) -> str:
        text = printable(text).replace("\n", "\\n")
        return text if len(text) <= 60 else f"...{text[-57:]}"

    rows = [table.columns, *([shortened(cell.text) for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    pads = [str.ljust if cell.number is None else str.rjust for cell in table.rows[0]]
    lines = ("  ".join(pad(t, w) for t, w, pad in zip(row, widths, pads)).rstrip() for row in rows)
    return "\n  ".join([table.title, *lines])
