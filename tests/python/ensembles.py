"""Seeded tree ensembles, and rows that sit on their thresholds."""

import numpy as np
from onnx import numpy_helper
from support import operator_model

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 5
TINY = np.finfo(np.float32).smallest_subnormal
THRESHOLDS = np.float32([-np.inf, -3e38, -1.5, -TINY, -0.0, 0, TINY, 0.1, 1, 2, 3, 3e38, np.inf])


def awkward_rows(count, dtype=np.float32, seed=0):
    """Each value is a threshold, a neighbour of one, or missing."""
    exact = THRESHOLDS.astype(dtype)
    with np.errstate(over="ignore"):
        near = [np.nextafter(exact, dtype(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([exact, exact, *near, np.array([np.nan, -np.nan] * 3, dtype)])
    return np.random.default_rng(seed).choice(values, (count, FEATURES))


def random_trees(trees, leaves, targets=1, modes=MODES, prefix="target", dense=True, seed=0):
    """The attributes. Each leaf has whole weights of its own, so a sum is exact and tells them."""
    random = np.random.default_rng(seed)
    nodes, weights = [], []
    for tree in range(trees):
        children = {}
        open_leaves = [0]
        while len(open_leaves) < leaves:
            parent = open_leaves.pop(random.integers(len(open_leaves)))
            children[parent] = (2 * len(children) + 1, 2 * len(children) + 2)
            open_leaves += children[parent]
        for index in [0, *random.permutation(np.arange(1, 2 * leaves - 1)).tolist()]:
            mode = str(random.choice(modes)) if index in children else "LEAF"
            test = (int(random.integers(FEATURES)), float(random.choice(THRESHOLDS)))
            missing = int(random.integers(2))
            nodes.append((tree, index, mode, *test, missing, *children.get(index, (0, 0))))
        for leaf in open_leaves:
            for target in range(targets) if dense else [int(random.integers(targets))]:
                weights.append((tree, leaf, target, float(random.integers(-999, 999))))
    of_nodes = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in [*of_nodes.split(), "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


def regressor(rows, targets=1, **attributes):
    return operator_model(
        "ai.onnx.ml.TreeEnsembleRegressor", [rows], n_targets=targets, **attributes
    )


def classifier(rows, **attributes):
    return operator_model("ai.onnx.ml.TreeEnsembleClassifier", [rows], outputs=2, **attributes)


def stump(prefix, ids, weights):
    """It asks whether feature 0 is at most 0.5. The weights go to its two leaves by turns."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0] * len(ids),
        f"{prefix}_nodeids": [1, 2] * (len(ids) // 2),
        f"{prefix}_ids": ids,
        f"{prefix}_weights": weights,
    }


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))
