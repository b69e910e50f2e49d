"""One input becomes many parts, which are batched through a model and gathered again.

Each picture is cut into tiles, a convolution finds the edges in a batch of tiles, and the last node
says which tile of the picture has the most.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import headrace as hr

TILE = 32
Floats = NDArray[np.float32]


def tiles(picture: Floats) -> Iterator[Floats]:
    for top in range(0, picture.shape[0], TILE):
        for left in range(0, picture.shape[1], TILE):
            yield picture[None, None, top : top + TILE, left : left + TILE]


def edge_model() -> hr.Graph:
    sobel = np.outer([1, 2, 1], [1, 0, -1]).astype(np.float32)
    graph = hr.Graph()
    tile = graph.input("tile", np.float32, ["batch", 1, TILE, TILE])
    gradients = graph.op("Conv", tile, np.stack([sobel, sobel.T])[:, None])
    graph.output(graph.op("ReduceL2", gradients, [1, 2, 3], keepdims=0), "edges")
    return graph


def busiest(edges: list[Floats], picture: Floats) -> str:
    row, column = divmod(int(np.argmax(edges)), picture.shape[1] // TILE)
    return f"{len(edges)} tiles, most edges in row {row}, column {column}"


def picture_with_square(rows: int, columns: int, row: int, column: int) -> Floats:
    picture = np.zeros((rows * TILE, columns * TILE), np.float32)
    picture[row * TILE + 8 : row * TILE + 24, column * TILE + 8 : column * TILE + 24] = 1
    return picture


def main() -> None:
    pictures = hr.FlowData("pictures")
    parts = hr.FlowNode(tiles)(pictures)
    edges = hr.FlowNode(hr.GraphPp(edge_model()), batch=hr.Batch(16, timeout_ms=1))(parts)
    summary = hr.FlowNode(busiest, gather=True)(edges, pictures)

    inputs = [picture_with_square(2, 3, 1, 2), picture_with_square(20, 30, 7, 11)]
    with hr.FlowGraph([summary]) as flow:
        for result in flow.map(inputs):
            print(f"picture {result.id}: {result.values[0]}")


if __name__ == "__main__":
    main()
