"""Figure 5: scores by the number of steps in a plan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pr_support.errors import InputError


class Group(NamedTuple):
    """The queries whose plans have one length."""

    steps: int
    queries: int
    scores: Mapping[str, Mapping[str, float]]  # by method, then by measure


def relative_gain(group: Group, measure: str) -> float | None:
    """Of the first method over the second, in percent."""
    first, second = (scores[measure] for scores in group.scores.values())
    return 100 * (first / second - 1) if second else None


def draw_steps(groups: Sequence[Group], measure: str, path: str | Path) -> None:
    """Bars for each method and, for two methods, the first one's relative gain as a red line."""
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure

    from pr_support.drawing.charts import save

    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf")
    figure = Figure(figsize=(max(6, 0.9 * len(groups) + 2), 4), dpi=130, layout="constrained")
    axes, methods = figure.subplots(), list(groups[0].scores)
    width, handles = 0.8 / len(methods), []
    for index, method in enumerate(methods):
        places = [place - 0.4 + width * (index + 0.5) for place in range(len(groups))]
        bars = axes.bar(places, [group.scores[method][measure] for group in groups], width)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
        handles.append(bars[0])
    axes.set_xticks(range(len(groups)), [f"{group.steps}\n({group.queries})" for group in groups])
    axes.set(xlabel="steps in the plan (queries)", ylabel=measure)
    if len(methods) == 2:
        right = axes.twinx()
        right.plot([relative_gain(group, measure) for group in groups], "o-", color="tab:red")  # type: ignore[arg-type]
        right.set_ylabel("relative gain of the first (%)", color="tab:red")
    legend = figure.legend(handles, [" "] * len(methods), loc="outside upper center", frameon=False)
    for label, method in zip(legend.get_texts(), methods):  # a name is text, even if it holds $ or starts with _
        label.set(text=method, parse_math=False)
    save(figure, path)
