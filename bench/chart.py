"""chart.py FILE: draws the ratios that the parts of the bench have kept, for the README."""

import statistics
import sys
from typing import Any

import matplotlib.pyplot as plt
from report import describe_machine, read_ratios

# What is measured, and the peers of which the faster counts.
ROWS = {
    "prompts": ("Language models: reading a prompt", "llama.cpp"),
    "decoding": ("Language models: writing", "llama.cpp"),
    "chats": ("Serving eight chats", "llama-server"),
    "serving": ("Serving other models", "Triton, FastAPI"),
    "float32": ("Usual vision and text models", "ONNX Runtime, OpenVINO"),
    "other": ("Other networks, at odd sizes", "ONNX Runtime, OpenVINO"),
    "int8-w8": ("int8 models", "ONNX Runtime, OpenVINO"),
    "bf16": ("Models in bfloat16", "OpenVINO"),
    "tflite": ("TFLite models", "LiteRT"),
    "training": ("Training", "PyTorch"),
}
WIN, LOSS, QUIET = "#1f6feb", "#cf222e", "#57606a"
TICKS = [0.75, 1, 1.5, 2, 3, 4]


def draw_row(axes: Any, place: int, row: str, ratios: list[float]) -> None:
    task, peers = ROWS[row]
    mean = statistics.geometric_mean(ratios)
    colours = [WIN if ratio >= 1 else LOSS for ratio in ratios]
    axes.barh(place, mean - 1, 0.62, left=1, color=WIN if mean >= 1 else LOSS, alpha=0.22)
    axes.scatter(ratios, [place] * len(ratios), s=16, c=colours, linewidths=0, zorder=3)
    beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(-0.02, place - 0.17, task, ha="right", **beside)
    axes.text(-0.02, place + 0.23, f"beside {peers}", ha="right", size=7.5, color=QUIET, **beside)
    axes.text(1.02, place, f"{mean:.2f}\N{MULTIPLICATION SIGN}", weight="bold", **beside)


def draw(path: str, ratios: dict[str, list[float]]) -> None:
    rows = [row for row in ROWS if row in ratios]
    everything = [ratio for row in rows for ratio in ratios[row]]
    plt.rcParams.update({"font.size": 9, "svg.hashsalt": "headrace"})
    figure, axes = plt.subplots(figsize=(8, 0.9 + 0.36 * len(rows)), layout="constrained")
    for place, row in enumerate(rows):
        draw_row(axes, place, row, ratios[row])
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in TICKS])
    axes.set_xlim(0.93 * min(*everything, 0.8), 1.07 * max(*everything, 2))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_yticks([])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", color="#e6e8eb")
    axes.set_axisbelow(True)
    axes.spines[["left", "right", "top"]].set_visible(False)
    figure.suptitle("Headrace's speed over that of the faster peer", weight="bold")
    note = f"A dot is one model, and a bar their geometric mean. {describe_machine()}"
    figure.supxlabel(note, size=7.5, color=QUIET)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    kept = read_ratios()
    if kept.keys() & ROWS.keys():
        draw(sys.argv[1], kept)
        print(f"\nThe chart is {sys.argv[1]}. Copy it over docs/speed.svg to publish it.")
