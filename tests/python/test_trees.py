"""Tree ensembles land in ONNX Runtime's leaves, and malformed ones are refused when opened."""

import numpy as np
import pytest
from ensembles import (
    MODES,
    awkward_rows,
    classifier,
    random_trees,
    regressor,
    stump,
    tensor,
)
from onnx import helper
from support import assert_matches_onnxruntime, load, make_model, node, operator_model, spec

import headrace as hr

TWO_ROWS = np.float32([[0], [1]])


def kernels_of(command, tmp_path, model):
    (tmp_path / "trees.onnx").write_bytes(model.SerializeToString())
    return command("inspect", "trees.onnx", "--plan").stdout


@pytest.mark.parametrize("isa", ["scalar", "avx2", "avx512"])
@pytest.mark.parametrize(
    ("trees", "leaves", "rows"),
    [(3, 1, 70), (4, 6, 1), (4, 6, 131), (9, 32, 200), (5, 33, 200), (4, 150, 300), (3, 900, 2500)],
)
@pytest.mark.parametrize("modes", [MODES[:4], MODES], ids=["orders", "equalities"])
def test_each_row_lands_in_the_same_leaf(trees, leaves, rows, modes, isa, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", isa)
    attributes = random_trees(trees, leaves, targets=2, modes=modes, seed=leaves)
    assert_matches_onnxruntime(*regressor(awkward_rows(rows), 2, **attributes), tolerance=0)


def test_many_rows_take_masks_and_one_row_or_deep_trees_are_walked(command, tmp_path):
    small, deep = random_trees(9, 32, modes=MODES[:4]), random_trees(3, 900)
    assert "tree_masks" in kernels_of(command, tmp_path, regressor(awkward_rows(256), **small)[0])
    assert "tree_walk" in kernels_of(command, tmp_path, regressor(awkward_rows(1), **small)[0])
    assert "tree_walk" in kernels_of(command, tmp_path, regressor(awkward_rows(256), **deep)[0])


def test_a_row_gives_the_same_bits_alone_as_among_others():
    attributes = random_trees(200, 20, modes=MODES[:4])
    attributes["target_weights"] = [weight / 7 for weight in attributes["target_weights"]]
    rows = awkward_rows(300)
    model, _ = regressor(rows, **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    opened = load(model)
    alone = np.concatenate([opened.run([row[None]])[0] for row in rows])
    assert opened.run([rows])[0].tolist() == alone.tolist()
    assert opened.run([rows[:0]])[0].shape == (0, 1)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("targets", [1, 3])
def test_aggregates_and_transforms(aggregate, transform, targets):
    attributes = random_trees(2, 5, targets, dense=False)
    attributes["target_weights"] = [weight / 500 for weight in attributes["target_weights"]]
    options = {"aggregate_function": aggregate, "post_transform": transform}
    options |= {"base_values": [0.5]} if targets == 1 else {}
    assert_matches_onnxruntime(*regressor(awkward_rows(40), targets, **options, **attributes))


def test_a_target_that_no_leaf_scores_keeps_its_base_value():
    """As the standard says. ONNX Runtime gives 0."""
    model, feed = regressor(
        TWO_ROWS, 2, base_values=[10.0, 20.0], **stump("target", [0, 1], [1.0, 2.0])
    )
    assert load(model).run(feed)[0].tolist() == [[11, 20], [10, 22]]


def test_probit():
    options = stump("target", [0, 0], [0.2, 0.97]) | {"post_transform": "PROBIT"}
    assert_matches_onnxruntime(*regressor(TWO_ROWS, **options))


@pytest.mark.parametrize("as_tensor", [False, True])
def test_doubles_are_compared_as_doubles(as_tensor):
    attributes = random_trees(6, 12)
    if as_tensor:
        values = np.nextafter(np.float64(attributes.pop("nodes_values")), np.inf)
        attributes["nodes_values_as_tensor"] = tensor(values, np.float64)
    assert_matches_onnxruntime(*regressor(awkward_rows(300, np.float64), **attributes), tolerance=0)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_rows(dtype):
    rows = np.random.default_rng(0).integers(-2, 5, (50, 5)).astype(dtype)
    attributes = random_trees(4, 8, 3, prefix="class")
    assert_matches_onnxruntime(*classifier(rows, classlabels_int64s=[4, 5, 6], **attributes))


def test_a_threshold_of_nan_passes_no_number():
    attributes = random_trees(8, 4)
    attributes["nodes_values"] = [np.nan] * len(attributes["nodes_values"])
    assert_matches_onnxruntime(*regressor(awkward_rows(100), **attributes), tolerance=0)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("base", [None, [1.0, -900.0, 0.0, 5.0]])
@pytest.mark.parametrize("labels", [[3, 1, 4, 2], ["c", "a", "", "é"]])
def test_many_classes(dense, base, labels):
    attributes = random_trees(2, 6, 4, prefix="class", dense=dense)
    attributes["classlabels_strings" if "a" in labels else "classlabels_int64s"] = labels
    assert_matches_onnxruntime(*classifier(awkward_rows(200), base_values=base, **attributes))


@pytest.mark.parametrize("ids", [[0, 0], [1, 1]])
@pytest.mark.parametrize("weights", [[0.2, 0.7], [-0.2, 0.3]])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_two_classes_with_one_score(ids, weights, transform):
    options = stump("class", ids, weights) | {"classlabels_int64s": [7, 9]}
    assert_matches_onnxruntime(*classifier(TWO_ROWS, post_transform=transform, **options))
    if ids == [0, 0]:
        options["base_values"] = [0.35]
        assert_matches_onnxruntime(*classifier(TWO_ROWS, post_transform=transform, **options))


def test_two_classes_with_a_score_each_keep_their_labels_and_base_values():
    """ONNX Runtime gives the labels 0 and 1 here, and adds the wrong base value."""
    options = stump("class", [0, 0, 1, 1], [1.0, -2.0, -1.0, 2.0]) | {"base_values": [0.5, -0.5]}
    model, feed = classifier(TWO_ROWS, classlabels_int64s=[5, 7], **options)
    labels, scores = load(model).run(feed)
    assert labels.tolist() == [5, 7]
    assert scores.tolist() == [[1.5, -1.5], [-1.5, 1.5]]


def tree_ensemble(rows, **changes):
    """Two trees. The first asks whether feature 1 is in a set, and so does its false child."""
    dtype = rows.dtype
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_featureids": [1, 2, 0],
        "nodes_modes": tensor([6, 6, 1], np.uint8),
        "nodes_splits": tensor([0, 0, 1], dtype),
        "membership_values": tensor([3, 1, -1.5, 0.1, 3e38, np.nan, 2, np.nan], dtype),
        "nodes_missing_value_tracks_true": [0, 1, 1],
        "nodes_truenodeids": [0, 1, 3],
        "nodes_trueleafs": [1, 1, 1],
        "nodes_falsenodeids": [1, 2, 0],
        "nodes_falseleafs": [0, 1, 1],
        "leaf_targetids": [0, 1, 0, 1],
        "leaf_weights": tensor([1, 10, 100, 1000], dtype),
    }
    return operator_model("ai.onnx.ml.TreeEnsemble", [rows], ml_opset=5, **attributes | changes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_of_categories(dtype):
    rows = awkward_rows(400, dtype)
    model, feed = tree_ensemble(rows)
    is_first = np.isin(rows[:, 1], np.array([3, 1, -1.5, 0.1, 3e38], dtype))
    is_second = ~is_first & ((rows[:, 2] == 2) | np.isnan(rows[:, 2]))
    is_low = ~(rows[:, 0] >= 1)
    first = 1 * is_first + 100 * (~is_first & ~is_second) + 1 * ~is_low
    (sums,) = load(model).run(feed)
    assert sums.dtype == dtype
    assert sums.tolist() == np.stack([first, 10 * is_second + 1000 * is_low], 1).tolist()


def chain(length, shares_children):
    """Each node leads to the next, on one side or on both. Only the last leaf counts."""
    after = list(range(1, length + 1))
    return {
        "nodes_treeids": [0] * (length + 2),
        "nodes_nodeids": list(range(length + 2)),
        "nodes_featureids": [0] * (length + 2),
        "nodes_modes": ["BRANCH_LEQ"] * length + ["LEAF"] * 2,
        "nodes_values": [0.5] * (length + 2),
        "nodes_truenodeids": [*after, 0, 0],
        "nodes_falsenodeids": [*(after if shares_children else [length + 1] * length), 0, 0],
        **{"target_treeids": [0], "target_nodeids": [length], "target_ids": [0]},
        "target_weights": [3.0],
    }


@pytest.mark.parametrize(("shares_children", "sums"), [(False, [[3], [0]]), (True, [[3], [3]])])
def test_a_long_chain_needs_no_stack_and_shared_nodes_do_not_multiply(shares_children, sums):
    model, feed = regressor(TWO_ROWS, **chain(100_000, shares_children))
    assert load(model).run(feed)[0].tolist() == sums


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "tree 0 has a cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "tree 0 has a cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "names node 9 of tree 0, which does not exist"),
        ({"nodes_treeids": [0, 0, 1]}, "names node 2 of tree 0, which does not exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "reads feature -1"),
        ({"nodes_featureids": [1, 0, 0]}, "reads feature 1, but the rows have 1 feature"),
        ({"nodes_values": [0.5]}, "nodes_values has 1 item, but nodes_nodeids has 3"),
        ({"nodes_modes": ["LESS", "LEAF", "LEAF"]}, 'mode is "LESS"'),
        ({"target_ids": [0, 1]}, "target 1, but there are 1"),
        ({"target_nodeids": [1, 5]}, "a weight names node 5"),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1 target"),
        ({"post_transform": "TANH"}, 'post_transform is "TANH"'),
    ],
)
def test_a_malformed_ensemble_is_refused_when_it_is_opened(change, message):
    model, _ = regressor(TWO_ROWS, **stump("target", [0, 0], [1.0, 2.0]) | change)
    with pytest.raises(hr.ModelError, match=f"TreeEnsembleRegressor.*{message}"):
        load(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falsenodeids": [0, 2, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [4, 1, 3]}, "names leaf 4"),
        ({"tree_roots": [3]}, "names node 3"),
        ({"membership_values": tensor([1, np.nan], np.float32)}, "fewer sets"),
        ({"nodes_modes": tensor([7, 0, 0], np.uint8)}, "mode is 7"),
        ({"aggregate_function": 4}, "aggregate_function is 4"),
    ],
)
def test_and_so_is_one_of_the_newer_operator(change, message):
    with pytest.raises(hr.ModelError, match=message):
        load(tree_ensemble(awkward_rows(2), **change)[0])


def after_steps(steps, shape, weights=None, **attributes):
    trees = node(
        "TreeEnsembleRegressor", ["z"], ["y"], domain="ai.onnx.ml", n_targets=1, **attributes
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    outputs = [spec("y", [None, 1])]
    return make_model([*steps, trees], [spec("x", shape)], outputs, weights, opset_imports=opsets)


def test_a_feature_out_of_range_is_the_models_fault_unless_the_width_is_open():
    attributes = stump("target", [0, 0], [1.0, 2.0]) | {"nodes_featureids": [3, 0, 0]}
    steps = [node("Neg", ["x"], ["z"])]
    with pytest.raises(hr.ModelError, match="reads feature 3, but the rows have 3 features"):
        load(after_steps(steps, ["rows", 3], **attributes))
    model = load(after_steps(steps, ["rows", "width"], **attributes))
    assert model.run([np.ones((1, 4), np.float32)])[0].tolist() == [[1]]
    with pytest.raises(hr.InputError, match="reads feature 3"):
        model.run([np.ones((1, 3), np.float32)])


@pytest.mark.parametrize(
    "steps",
    [
        [node("Mul", ["x", "a"], ["m"]), node("Add", ["m", "b"], ["z"])],
        [node("Sub", ["x", "b"], ["m"]), node("Div", ["m", "a"], ["z"])],
        [node("Scaler", ["x"], ["z"], domain="ai.onnx.ml", offset=[0.7], scale=[1.37])],
    ],
    ids=["MinMaxScaler", "StandardScaler", "Scaler"],
)
def test_the_steps_before_the_trees_round_as_onnxruntimes_do(steps):
    """The thresholds are the very values that NumPy's float32 gives, so one bit would show."""
    a, b = np.float32([1.37]), np.float32([0.7])
    rows = np.random.default_rng(0).standard_normal((200, 1), np.float32)
    first = steps[0].op_type
    exact = {"Mul": rows * a + b, "Sub": (rows - b) / a, "Scaler": (rows - b) * a}[first]
    attributes = random_trees(200, 2, modes=["BRANCH_EQ"])
    attributes["nodes_featureids"] = [0] * 600
    attributes["nodes_values"] = np.repeat(exact, 3).tolist()
    model = after_steps(steps, ["rows", 1], {"a": a, "b": b}, **attributes)
    assert_matches_onnxruntime(model, {"x": rows}, {"x": rows[:1]}, tolerance=0)


def test_trees_come_back_from_the_compile_cache_and_from_a_saved_graph(tmp_path):
    attributes = random_trees(5, 9, 3, prefix="class") | {"classlabels_strings": ["x", "y", "z"]}
    model, feed = classifier(awkward_rows(100), **attributes)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    hr.Graph.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    assert_matches_onnxruntime(str(tmp_path / "b.onnx"), feed, tolerance=0)
    first, second = (hr.Model(tmp_path / "a.onnx", cache_dir=tmp_path / "cache") for _ in "12")
    answers = [[each.tolist() for each in opened.run(feed)] for opened in (first, second)]
    assert answers[0] == answers[1] == [each.tolist() for each in load(model).run(feed)]
    assert (second.stats()["compiles"], second.stats()["cache_hits"]) == (0, 1)
