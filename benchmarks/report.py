"""Turns measurements into Markdown tables and a chart, and judges them against the targets."""

from __future__ import annotations

import json
from pathlib import Path

Results = dict[str, dict[str, dict[str, float]]]

MISSED = "MISSED"
# The title, and how many times faster than tensorflow-io it has to be.
WORKLOADS = {
    "restore": ("Restore a 321 MB checkpoint", 4),
    "save": ("Save it", 1.3),
    "read": ("Read 4 TFRecord files of 32 MB in turn", 3),
    "read_parallel": ("The same, 4 at a time", 1),
    "write": ("Write those files", 2.5),
    "write_small": ("Write 100,000 records of 100 bytes", 1),
    "glob": ("Glob 200 files in 10 folders", 15),
    "small_files": ("Read 200 files of 4 KB in a parallel map", 1.5),
}
OTHER_CLIENTS = {"s3fs-only": "s3fs alone (`direct=False`)", "obstore": "obstore's fsspec adapter"}
CLIENT_WORKLOADS = ("restore", "read", "small_files")
_USEFUL_BYTES = {"restore": 320_870_400, "read": 128_020_480}
_ALL_RESENT = sum(range(1, 201)) * (256 << 10)


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]) + "\n" if rows else ""


def _verdict(text: str, is_met: bool) -> str:
    return text if is_met else f"{text} {MISSED}"


def _speeds(results: Results, suffix: str) -> str:
    rows = []
    for workload in filter(results.get, WORKLOADS):
        title, target = WORKLOADS[workload][0], 1 if suffix else WORKLOADS[workload][1]
        ours, peer, local = (
            results[workload][name]["seconds"] for name in (f"pyfs-plugin{suffix}", f"tensorflow-io{suffix}", "local")
        )
        ratio = _verdict(f"**{peer / ours:.2f}x**", peer / ours >= target)
        rows.append([title, f"{ours:.2f} s", f"{peer:.2f} s", f"{local:.2f} s", ratio, f"{target}x"])
    return _table(["Workload", "pyfs-plugin", "tensorflow-io", "RAM disk", "Ratio", "Target"], rows)


def _costs(results: Results) -> str:
    rows = []
    for workload in filter(results.get, WORKLOADS):
        costs = [
            (
                f"{m['requests']:.0f}",
                f"{(m['up'] + m['down']) / 1e6:.1f}",
                f"{m['cpu']:.2f}",
                f"{m['memory'] / 1e6:.0f}",
                f"{m['start_up']:.2f}",
            )
            for m in (results[workload]["pyfs-plugin"], results[workload]["tensorflow-io"])
        ]
        rows.append([WORKLOADS[workload][0], *map(" / ".join, zip(*costs, strict=True))])
    return _table(["Workload", "Requests", "MB moved", "CPU s", "Peak MB added", "Start-up s"], rows)


def _properties(results: Results) -> str:
    rows = [
        (f"Bytes fetched per useful byte: {workload}", results[workload]["pyfs-plugin"]["down"] / size, 1.1, "x")
        for workload, size in _USEFUL_BYTES.items()
        if workload in results
    ]
    if found := results.get("properties"):

        def ratio(first: str, second: str, field: str = "seconds") -> float:
            return found[first][field] / found[second][field]

        allowed = found["local"]["seconds"] + 4 * 0.020
        rows += [
            ("Fetched for one record of a 32 MB file", found["one_record"]["down"] / 1e6, 8, " MB"),
            ("Fetched for one 2.4 MB variable of the checkpoint", found["one_variable"]["down"] / 1e6, 8, " MB"),
            ("Time with a busy Python thread", ratio("busy", "read_in_graph"), 2, "x"),
            ("Time for ten times the data", ratio("tenfold", "onefold"), 11, "x"),
            ("Memory for ten times the data: the plugin's count", ratio("tenfold", "onefold", "budget"), 1.1, "x"),
            ("Memory for ten times the data: the process's peak", ratio("tenfold", "onefold", "memory"), 1.1, "x"),
            ("Upload of 200 flushes, against re-sending", found["flushes"]["up"] / _ALL_RESENT, 0.2, "x"),
            ("Downloaded by a second process with the disk cache", found["disk_cache"]["down"] / 1e6, 0, " MB"),
            ("Its time, against local files plus a request each", found["disk_cache"]["seconds"] / allowed, 1.5, "x"),
        ]
    cells = [[name, _verdict(f"{value:.2f}{unit}", value <= most), f"{most}{unit}"] for name, value, most, unit in rows]
    return _table(["Property", "Measured", "At most"], cells)


def _clients(results: Results) -> str:
    found = results.get("clients", {})
    rows = [
        [title, *("{seconds:.2f} s, {cpu:.2f} s CPU".format(**found[f"{name} {w}"]) for w in CLIENT_WORKLOADS)]
        for name, title in OTHER_CLIENTS.items()
        if found
    ]
    return _table(["S3 client", *(WORKLOADS[workload][0] for workload in CLIENT_WORKLOADS)], rows)


def _chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    workloads = list(filter(results.get, WORKLOADS))
    figure = Figure((9, 5.5), layout="constrained")
    axes = figure.subplots()
    contenders = [("tensorflow-io", "tensorflow-io", "#d98c3f"), ("pyfs-plugin", "pyfs-plugin", "#2b6cb0")]
    for index, (name, label, colour) in enumerate([*contenders, ("local", "RAM disk", "#a0aec0")]):
        positions = [row + (index - 1) * 0.27 for row in range(len(workloads))]
        bars = axes.barh(positions, [results[w][name]["seconds"] for w in workloads], 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.set_yticks(range(len(workloads)), [WORKLOADS[workload][0] for workload in workloads])
    axes.invert_yaxis()
    axes.set_xlabel("Seconds, with 20 ms a reply and 50 MB/s a connection (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def write(results: Results, folder: Path) -> str:
    sections = {
        "Through the relay": _speeds(results, ""),
        "Costs through the relay (pyfs-plugin / tensorflow-io)": _costs(results),
        "With no relay": _speeds(results, ", no relay"),
        "Other properties": _properties(results),
        "Other S3 clients under the plugin, through the relay": _clients(results),
    }
    text = "\n".join(f"## {title}\n\n{table}" for title, table in sections.items() if table)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results, indent=1))
    (folder / "report.md").write_text(text)
    if results.keys() & WORKLOADS.keys():
        _chart(results, folder / "performance.png")
    return text
