"""Draws a report's rates and times."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.report import Report

PEERS = "scopefuse", "baseline", "PowerContext"
PANELS = {
    "Hybrid searches a second, warm": ("hybrid a second", [*PEERS, "bare model"]),
    "Text searches a second, warm": ("text a second", list(PEERS)),
    "Hybrid p50 in ms, warm": ("hybrid p50 ms", [*PEERS, "on S3", "a million", "baseline, a million"]),
    "Hybrid p50 in ms, cold": ("cold hybrid p50 ms", ["scopefuse", "on S3"]),
}
OURS, OTHERS = "#1f6feb", "#8c959f"
NAMES = {"on S3": "scopefuse on S3", "a million": "scopefuse, a million"}


def plot(report: Report, file: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, (title, (measure, systems)) in zip(figure.subplots(2, 2).flat, PANELS.items(), strict=True):
        spreads = {
            NAMES.get(own, own): spread
            for own in systems
            if (spread := report["figures"].get(own, {}).get(measure))
        }
        medians = [own["median"] for own in spreads.values()]
        ranges = [
            [own["median"] - own["min"] for own in spreads.values()],
            [own["max"] - own["median"] for own in spreads.values()],
        ]
        colours = [OURS if name.startswith("scopefuse") else OTHERS for name in spreads]
        axes.bar_label(
            axes.barh(list(spreads), medians, xerr=ranges, color=colours),
            [f"{own:.0f}" for own in medians],
            padding=4,
        )
        axes.set_title(title, loc="left", fontsize=11)
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)
