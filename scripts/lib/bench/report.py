"""The results, as Markdown."""

from collections.abc import Callable, Sequence
from statistics import median

from .meter import Sample
from .tools import RIGHT
from .workloads import ROUND_TRIP

_FIGURES: dict[str, Callable[[Sample], float | None]] = {
    "Seconds": lambda sample: sample.seconds,
    "Source CPU, s": lambda sample: sample.source_cpu_seconds,
    "Wire, MB": lambda sample: sample.wire_bytes / 1e6,
    "Peak memory, MB": lambda sample: sample.peak_bytes and sample.peak_bytes / 1e6,
}


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def comparison(results: dict[str, dict[str, list[Sample]]]) -> str:
    """The samples are by workload and tool."""
    rows = []
    for workload, tools in results.items():
        for tool, samples in tools.items():
            ours = [] if tool == "rowproof" else tools.get("rowproof", [])
            cells = (_cell(figure, samples, ours) for figure in _FIGURES.values())
            verdicts = [sample.verdict or "cut off" for sample in samples]
            verdict = next((verdict for verdict in verdicts if verdict != RIGHT), RIGHT)
            rows.append([workload, tool, str(len(samples)), *cells, verdict])
    lines = [table(["Workload", "Tool", "Runs", *_FIGURES, "Verdict"], rows), ""]
    lines.append("Figures are medians; in brackets, as a multiple of rowproof's.")
    for workload in "differences", "load", "rows-20m":
        this, clean = (results.get(name, {}).get("rowproof") for name in (workload, "rows"))
        if this and clean:
            ratio = median(sample.seconds for sample in this) / median(sample.seconds for sample in clean)
            lines.append(f"rowproof takes {number(ratio)} times as long on `{workload}` as on `rows`.")
    for workload, tools in results.items():
        seconds = {tool: median(sample.seconds for sample in samples) for tool, samples in tools.items()}
        for tool in (tool for tool in tools if tool.endswith(" far")):
            trips = (seconds[tool] - seconds[tool.rpartition(",")[0]]) / ROUND_TRIP
            lines.append(f"On `{workload}`, {tool} takes {trips:.0f} round trips more than on loopback.")
    return "\n".join(lines)


def _cell(figure: Callable[[Sample], float | None], samples: list[Sample], ours: list[Sample]) -> str:
    value, base = (_median(figure, some) for some in (samples, ours))
    if value is None:
        return ""
    bound = "over " if any(sample.verdict is None for sample in samples) else ""
    return bound + number(value) + (f" ({number(value / base)}×)" if base else "")


def _median(figure: Callable[[Sample], float | None], samples: list[Sample]) -> float | None:
    values = [value for value in map(figure, samples) if value is not None]
    return median(values) if values else None
