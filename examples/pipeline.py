"""A function, a model and a function as one pipeline. It names the colours of hex codes."""

import numpy as np
from numpy.typing import NDArray

import headrace as hr

COLOURS = {
    "black": (0, 0, 0), "white": (1, 1, 1), "red": (1, 0, 0), "green": (0, 1, 0),
    "blue": (0, 0, 1), "yellow": (1, 1, 0), "cyan": (0, 1, 1), "magenta": (1, 0, 1),
}  # fmt: skip


def parse(code: str) -> NDArray[np.float32]:
    return np.array([list(bytes.fromhex(code.removeprefix("#")))], np.float32)


def nearest_colour_model() -> hr.Graph:
    """Softmax over minus the squared distance to each colour. A file's path would do as well."""
    centres = np.array(list(COLOURS.values()), np.float32)
    graph = hr.Graph()
    rgb = graph.input("rgb", np.float32, ["batch", 3]) / 255
    closeness = rgb @ (2 * centres.T) - (centres**2).sum(axis=1)
    graph.output(graph.op("Softmax", closeness * 4), "probabilities")
    return graph


def label(probabilities: NDArray[np.float32]) -> str:
    return f"{list(COLOURS)[probabilities.argmax()]} ({probabilities.max():.0%})"


def main() -> None:
    codes = hr.FlowData("codes")
    rgb = hr.FlowNode(parse)(codes)
    probabilities = hr.FlowNode(hr.GraphPp(nearest_colour_model()), batch=hr.Batch(8))(rgb)
    labels = hr.FlowNode(label)(probabilities)

    inputs = ["#ff2010", "#1030e0", "#oops", "#f0e020"]
    with hr.FlowGraph([labels]) as flow:
        for result in flow.map(inputs):
            # A bad message costs only itself.
            print(inputs[result.id - 1], "->", result.error or result.values[0])


if __name__ == "__main__":
    main()
