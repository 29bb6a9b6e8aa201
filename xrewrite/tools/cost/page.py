"""Estimates as one HTML page that needs no other file."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template

from xrewrite.costmodel.estimate import Cost, Estimate, costliest
from xrewrite.errors import printable
from xrewrite.tools.console import format_count, format_seconds
from xrewrite.tools.cost.reports import Table, comparison_tables, node_table, op_table, summary

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _PAD = 760, 380, 80, 46, 16
_MAX_POINTS = 2000


def render_page(estimates: Sequence[Estimate]) -> str:
    parts = list(map(_table, comparison_tables(*estimates))) if len(estimates) == 2 else []
    for estimate in estimates:
        title, *lines = map(_text, summary(estimate))
        parts += f"<h1>{title}</h1>", *(f"<p>{line}</p>" for line in lines)
        parts += (
            *_roofline(estimate),
            _table(op_table(estimate)),
            _table(node_table(estimate, None)),
        )
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.substitute(title=_text(estimates[-1].source), body="\n".join(parts))


def _text(text: str) -> str:
    return escape(printable(text))


def _table(table: Table) -> str:
    head = "".join(f"<th><button>{_text(column)}</button></th>" for column in table.columns)
    rows = (
        "".join(
            f"<td>{_text(text)}</td>"
            if number is None
            else f'<td data-n="{number}">{_text(text)}</td>'
            for text, number in row
        )
        for row in table.rows
    )
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f"<h2>{table.title}</h2><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _roofline(estimate: Estimate) -> Iterator[str]:
    """Each kernel's rate over its FLOPs per byte, under the roofs of the hardware."""

    def seconds(cost: Cost) -> float:
        return cost.measured_seconds or cost.seconds

    costs = [c for c in costliest(estimate.ops) if c.flops and c.bytes and seconds(c)][:_MAX_POINTS]
    if not costs:
        return
    hardware = estimate.hardware
    peak = max(hardware.peak(dtype, True) for dtype in {cost.dtype or "float32" for cost in costs})
    ridge = peak / hardware.bandwidth
    points = [(cost.flops / cost.bytes, cost.flops / seconds(cost)) for cost in costs]
    xs, ys = (_decades([*values, edge]) for values, edge in zip(zip(*points), (ridge, peak)))

    def x(value: float) -> float:
        return round(_LEFT + _share(value, xs) * (_WIDTH - _LEFT - _PAD), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - _share(value, ys) * (_HEIGHT - _BOTTOM - _PAD), 1)

    yield f'<h2>Roofline</h2><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" aria-label="Roofline">'
    for value in (10.0**power for power in xs):
        yield f'<path class="grid" d="M{x(value)} {_PAD}V{_HEIGHT - _BOTTOM}"/>'
        yield f'<text x="{x(value)}" y="{_HEIGHT - _BOTTOM + 16}">{value:g}</text>'
    for value in (10.0**power for power in ys):
        yield f'<path class="grid" d="M{_LEFT} {y(value)}H{_WIDTH - _PAD}"/>'
        rate = format_count(value, "FLOP/s")
        yield f'<text class="y" x="{_LEFT - 6}" y="{y(value) + 4}">{rate}</text>'
    yield f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 6}">FLOPs per byte (large dots take long)</text>'
    start = max(10.0 ** xs[0], 10.0 ** ys[0] / hardware.bandwidth)
    slope = f"M{x(start)} {y(start * hardware.bandwidth)}L{x(ridge)} {y(peak)}"
    yield f'<path class="roof" d="{slope}H{_WIDTH - _PAD}"/>'
    for cost, (intensity, rate) in zip(costs, points):
        radius = round(2.5 + 6 * math.sqrt(seconds(cost) / seconds(costs[0])), 1)
        label = _text(f"{cost.op} {cost.name}: {format_seconds(seconds(cost))}, {cost.bound}")
        yield (
            f'<circle class="{cost.bound}" cx="{x(intensity)}" cy="{y(rate)}" r="{radius}">'
            f"<title>{label}</title></circle>"
        )
    legend = (
        f'<span class="{bound}">&#9679; {bound}</span>' for bound in ("compute", "memory", "launch")
    )
    yield f"</svg><p>Bound by: {' '.join(legend)}. Data in the cache can beat the slope.</p>"


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)


def _share(value: float, decades: range) -> float:
    return (math.log10(value) - decades[0]) / (len(decades) - 1)
