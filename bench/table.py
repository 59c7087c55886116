"""Turns the reports of `compare.py --json` into Markdown tables, one for each kind of work, and a plot.

    python bench/table.py reports/*.json --plot speed.svg

Models' files are named NAME.WEIGHTS.gguf. A file's prefill and decode may come from two reports, so that a
peer has its best flags for each. The plot, which needs matplotlib, shows the first peer's ratios.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from compare import MACHINE, PHASES, SCREENED, US, cell, spread
from programs import BenchError, existing_file, run_main

Report = dict[str, Any]


def read_report(path: Path) -> Report:
    try:
        report: Report = json.loads(path.read_text())
        report["name"], _, report["weights"] = Path(report["model"]).stem.rpartition(".")
    except (ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} is not what `compare.py --json` prints") from error
    return report


def kind_of(report: Report) -> str:
    if report["streams"] > 1:
        return f"{report['streams']} streams"
    return f"after {report['depth']:,} tokens" if report["depth"] else "one stream"


def peers_of(report: Report) -> list[str]:
    return [name for name in report["engines"] if name not in (US, SCREENED)]


def cells_of(report: Report) -> dict[str, str]:
    engines, rounds = report["engines"], report["rounds"]
    cells = {"Model": report["name"], "Weights": report["weights"]}
    for phase in filter(report.get, PHASES):
        rate = engines[US][f"{phase}_tps"]["median"]
        cells[phase.title()] = f"{rate:.0f}" if rate >= 100 else f"{rate:.1f}"
        for name in peers_of(report):
            cells[f"{phase}: × {name}"] = cell(engines[name], f"{phase}_ratio", 2)
    if report["decode"] and kind_of(report) == "one stream":
        shares = [100 * each[US]["decode_gbps"] / each[MACHINE]["read_gbps"] for each in rounds]
        cells["Bandwidth, %"] = cell({"": spread(shares)}, "", 0)
    if SCREENED in engines:
        gains = [each[SCREENED]["decode_tps"] / each[US]["decode_tps"] for each in rounds]
        cells["Screen on, ×"] = cell({"": spread(gains)}, "", 2)
    return cells


def rows_of(kind: str, reports: list[Report]) -> list[dict[str, str]]:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for report in sorted(reports, key=lambda each: not each["prefill"]):
        row = rows.setdefault((report["name"], report["weights"]), {})
        for phase in filter(report.get, PHASES):
            if phase.title() in row:
                raise BenchError(f"two reports time the {phase} of {report['model']}, {kind}; leave one out")
        row |= cells_of(report)
    return list(rows.values())


def print_markdown(kind: str, reports: list[Report]) -> None:
    rows = rows_of(kind, reports)
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    print(f"### {kind.capitalize()}\n")
    print("|", " | ".join(column.rpartition(": ")[2] for column in columns), "|")
    print("|---" * len(columns) + "|")
    for row in rows:
        cells = (row.get(column, "") for column in columns[2:])
        print("|", " | ".join([row["Model"], row["Weights"], *(c.replace("-", "–") for c in cells)]), "|")
    print()


def plot(kinds: dict[str, list[Report]], path: Path) -> None:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise BenchError("--plot needs matplotlib; install it with pip") from error

    reports = [report for group in kinds.values() for report in group]
    names, weights = (list(dict.fromkeys(r[key] for r in reports)) for key in ("name", "weights"))
    groups = {(kind, phase): [r for r in kinds[kind] if r[phase]] for kind in kinds for phase in PHASES}
    panels = {key: group for key, group in groups.items() if group}
    peer = peers_of(reports[0])[0]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "eadem", "font.size": 9})
    figure, axes = pyplot.subplots(
        1, len(panels), sharex=True, sharey=True, squeeze=False, figsize=(11, 3.6), layout="constrained"
    )
    marks = {}
    for axis, ((kind, phase), group) in zip(axes[0], panels.items(), strict=True):
        for report in group:
            ratio, slot = report["engines"][peer][f"{phase}_ratio"], weights.index(report["weights"])
            height = names.index(report["name"]) + 0.7 * ((slot + 0.5) / len(weights) - 0.5)
            axis.hlines(height, ratio["min"], ratio["max"], f"C{slot}")
            (marks[report["weights"]],) = axis.plot(ratio["median"], height, f"C{slot}{'os^D'[slot % 4]}")
        axis.axvline(1, color="black", linewidth=0.8)
        axis.set_title(f"{phase}, {kind}", fontsize=9)
        axis.grid(axis="x", alpha=0.3)
    axes[0][0].set_yticks(range(len(names)), names)
    axes[0][0].invert_yaxis()
    figure.supxlabel(f"Eadem's speed over that of {peer}: median and range", fontsize=9)
    figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=len(marks), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reports", type=existing_file, nargs="+")
    parser.add_argument("--plot", type=Path, help="the picture to write")
    args = parser.parse_args()
    kinds: dict[str, list[Report]] = {}
    for report in map(read_report, args.reports):
        kinds.setdefault(kind_of(report), []).append(report)
    for kind, reports in kinds.items():
        print_markdown(kind, reports)
    if args.plot:
        plot(kinds, args.plot)


if __name__ == "__main__":
    run_main(main)
