"""What a workload found, and its Markdown tables."""

from dataclasses import dataclass, field

from race import Figures


@dataclass(frozen=True)
class Measure:
    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        """None where there is no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def cells(self) -> list[str]:
        def show(value: float) -> str:
            number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if self.unit else f"{value:.4f}"
            return number + self.unit

        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = "".join(f"{words} {show(bound)}" for words, bound in bounds.items() if bound is not None)
        return [self.name, show(self.value), target, {True: "yes", False: "**no**", None: ""}[self.met]]


@dataclass
class Result:
    figures: dict[str, Figures] = field(default_factory=dict)
    measures: list[Measure] = field(default_factory=list)
    error: str | None = None
    skipped: str | None = None


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def markdown(results: dict[str, Result]) -> str:
    figures, measures = [], []
    for workload, result in results.items():
        for name, each in result.figures.items():
            times = [f"{each.seconds:.3f}", f"{each.cpu_seconds:.2f}"]
            figures.append([workload, name, *times, f"{each.peak_mb:,.0f}", f"{each.output_mb:,.1f}"])
        measures += [[workload, *measure.cells()] for measure in result.measures]
        if result.skipped:
            measures.append([workload, f"skipped: {result.skipped}", "", "", ""])
        else:
            found, met = ("failed", "**no**") if result.error else ("right", "yes")
            measures.append([workload, "answer", found, "right", met])
    return "\n\n".join(
        [
            table(["Workload", "Process", "Seconds", "CPU seconds", "Peak MB", "Output MB"], figures),
            table(["Workload", "Measure", "Result", "Target", "Met"], measures),
        ]
    )
