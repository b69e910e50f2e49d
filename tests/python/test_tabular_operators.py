"""The operators of `ai.onnx.ml` other than trees, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import (
    assert_matches_onnxruntime,
    check_operator,
    integers,
    load,
    make_model,
    node,
    normal,
    operator_model,
    run_operator,
    strings,
)

import headrace as hr

ML = "ai.onnx.ml."
X = normal(7, 3)
NAMES = strings(["b", "zebra"], ["", "é"])


def floats(count, seed=1):
    return normal(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("scores", "labels"), [(1, [4, 9]), (2, [4, 9]), (3, ["a", "b", "c"])])
@pytest.mark.parametrize("x", [X, X[0], X.astype(float), integers(-3, 3, 7, 3)])
def test_linear_classifier(transform, scores, labels, x):
    named = {"classlabels_strings" if "a" in labels else "classlabels_ints": labels}
    weights = {"coefficients": floats(3 * scores), "intercepts": floats(scores, 2)}
    check_operator(
        ML + "LinearClassifier", x, outputs=2, post_transform=transform, **named, **weights
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("targets", "has_bias"), [(1, True), (2, True), (2, False)])
def test_linear_regressor(transform, targets, has_bias):
    weights = {
        "coefficients": floats(3 * targets),
        "intercepts": floats(targets) if has_bias else None,
    }
    check_operator(ML + "LinearRegressor", X, targets=targets, post_transform=transform, **weights)


KERNELS = pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])


@KERNELS
@pytest.mark.parametrize("counts", [[2, 3], [2, 1, 3], [1, 0, 2, 4]])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_svm_classifier(kernel, counts, has_probabilities):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    platt = {"prob_a": floats(pairs, 5), "prob_b": floats(pairs, 6)} if has_probabilities else {}
    check_operator(
        ML + "SVMClassifier",
        normal(40, 3),
        outputs=2,
        classlabels_ints=list(range(10, 10 + classes)),
        vectors_per_class=counts,
        support_vectors=floats(3 * vectors),
        coefficients=floats((classes - 1) * vectors, 2),
        rho=floats(pairs, 3),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 5.0],
        **platt,
    )


@KERNELS
@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("vectors", [0, 19])
def test_svm_regressor(kernel, one_class, vectors):
    options = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "one_class": one_class}
    support = {"support_vectors": floats(3 * vectors)} if vectors else {}
    weights = {"coefficients": floats(vectors or 3, 2), "rho": [0.1], "n_supports": vectors}
    check_operator(ML + "SVMRegressor", X, **options, **support, **weights)


def test_a_linear_svm_classifier():
    weights = {"coefficients": floats(9), "rho": [0.2], "kernel_params": [0.0] * 3}
    check_operator(ML + "SVMClassifier", X, outputs=2, classlabels_strings=[*"abc"], **weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_between_near_points_far_from_the_origin_do_not_cancel(dtype):
    points = (normal(37, 5) + 10_000).astype(dtype)
    (distances,) = run_operator("com.microsoft.CDist", points[:11], points, metric="euclidean")
    differences = points[:11, None].astype(float) - points
    np.testing.assert_allclose(distances, np.linalg.norm(differences, axis=2), rtol=1e-6)


@pytest.mark.parametrize("x", [X, X[0], X.astype(float) / 3, integers(-9, 9, 4, 3)])
@pytest.mark.parametrize("count", [1, 3])
def test_scaler_gives_the_same_bits(x, count):
    check_operator(ML + "Scaler", x, offset=floats(count), scale=floats(count, 2), tolerance=0)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("x", [np.float32([[-3, 1], [0, 0], [-1, -2], [0, -2]]), np.int64([3, 4])])
def test_normalizer(norm, x):
    check_operator(ML + "Normalizer", x, norm=norm)


@pytest.mark.parametrize("replaced", [np.nan, 1.0])
@pytest.mark.parametrize("values", [[5.0], [5.0, 6.0, 7.0]])
def test_imputer(replaced, values):
    x = np.float32([[np.nan, 1, 0], [1, 2, np.nan]])
    check_operator(ML + "Imputer", x, replaced_value_float=replaced, imputed_value_floats=values)
    whole = [int(value) for value in values]
    check_operator(ML + "Imputer", integers(0, 3, 4, 3), imputed_value_int64s=whole)


def test_picking_joining_and_binarising():
    for x in [X, X[0], normal(2, 2, 3), strings(["a", "b", "c"]), integers(0, 9, 2, 3)]:
        check_operator(ML + "ArrayFeatureExtractor", x, np.int64([[2], [0]]))
    check_operator(ML + "ArrayFeatureExtractor", X, np.int64(1), constant=[1])
    check_operator(ML + "FeatureVectorizer", X, X[:, :1], X, inputdimensions=[2, 3, 3])
    check_operator(ML + "Binarizer", np.float32([0.25, 0.5, 0.75]), threshold=0.5)


def test_one_hot_encoder():
    check_operator(ML + "OneHotEncoder", NAMES, cats_strings=["é", "", "b", "c"])
    check_operator(
        ML + "OneHotEncoder", np.float32([1.5, np.nan, 2, 3, 0]), cats_int64s=[1, 0, 2, 2]
    )
    check_operator(ML + "OneHotEncoder", np.int64([[2**62 + 1]]), cats_int64s=[2**62, 2**62 + 1])
    with pytest.raises(hr.InputError, match="element 1 is not among its categories"):
        run_operator(ML + "OneHotEncoder", NAMES, cats_strings=["é", "", "b"], zeros=0)


KEYS = {
    "keys_strings": (["é", "b", "b", ""], NAMES),
    "keys_int64s": ([7, -1, -1, 2**62], np.int64([[2**62, 2**62 + 1], [-1, 7]])),
    "keys_floats": ([np.nan, 0.1, 0.1, 0.0], np.float32([[np.nan, -0.0], [0.1, 5]])),
}
VALUES = {"values_strings": [*"wxyz"], "values_int64s": [1, 2, 3, 4], "values_floats": floats(4)}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(
    "defaults", [{}, {"default_string": "?", "default_int64": 0, "default_float": 9.0}]
)
def test_label_encoder(keys, values, defaults):
    listed, x = KEYS[keys]
    check_operator(ML + "LabelEncoder", x, **{keys: listed, values: VALUES[values]}, **defaults)


def test_label_encoder_with_tensors_and_in_its_first_form():
    tensors = {"keys": np.float64([0.1, 0.2]), "values": strings("a", "b"), "default": strings("?")}
    attributes = {f"{name}_tensor": numpy_helper.from_array(x) for name, x in tensors.items()}
    check_operator(ML + "LabelEncoder", np.float64([0.2, np.float32(0.2)]), **attributes)
    for x in [NAMES, np.int64([1, 5, -1])]:
        check_operator(ML + "LabelEncoder", x, ml_opset=1, classes_strings=["a", "b"])
        check_operator(ML + "CategoryMapper", x, cats_strings=[*"abb"], cats_int64s=[5, 5, 1])


@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [5, 2, 5]}, {"classlabels_strings": [*"bac"]}]
)
@pytest.mark.parametrize("x", [X, X[0], X[:0]])
def test_zip_map(labels, x):
    check_operator(ML + "ZipMap", x, **labels, tolerance=0)


def of_a_map(op, keys, values, **attributes):
    kind = helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, None))
    return make_model(
        [node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)],
        [helper.make_value_info("x", kind)],
        [helper.make_empty_tensor_value_info("y")],
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)],
    )


def test_dict_vectorizer():
    words = of_a_map(
        "DictVectorizer", TensorProto.STRING, TensorProto.FLOAT, string_vocabulary=[*"cab"]
    )
    assert_matches_onnxruntime(words, {"x": {"a": 1.5, "z": 2.0, "c": -1.0}}, {"x": {"q": 1.0}})
    assert load(words).run([{}])[0].tolist() == [[0, 0, 0]]
    numbers = of_a_map(
        "DictVectorizer", TensorProto.INT64, TensorProto.STRING, int64_vocabulary=[4, 2]
    )
    assert load(numbers).run([{2: "two", 9: "nine"}])[0].tolist() == [["", "two"]]
    (declared,) = load(words).inputs
    assert (declared.key_dtype, declared.dtype, declared.is_sequence) == (object, np.float32, False)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(3, np.float32), "is a tensor, but the model takes map from string to float32"),
        ({1: 2.0}, 'a key of input "x" is int64, but the model takes string'),
        ({"a": "b"}, 'a value of input "x" is string'),
        ([{"a": 1.0}, {"a": 2.0}], "has 2 maps, but the model takes one"),
        ([{"a": 1.0}, {"b": 2.0}], "different keys"),
        ({"a": [1.0, 2.0]}, "do not pair up"),
    ],
)
def test_a_wrong_map_is_named(given, message):
    words = of_a_map(
        "DictVectorizer", TensorProto.STRING, TensorProto.FLOAT, string_vocabulary=["a"]
    )
    with pytest.raises(hr.InputError, match=message):
        load(words).run([given])


@pytest.mark.parametrize("to", ["TO_FLOAT", "TO_STRING", "TO_INT64"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(to, form):
    options = {"cast_to": to, "map_form": form, "max_map": 5}
    model = of_a_map("CastMap", TensorProto.INT64, TensorProto.FLOAT, **options)
    # ONNX Runtime pads with "0.f", which is no number.
    gaps = {1: 0.0, 2: 0.5, 4: 1e9} if to == "TO_STRING" else {}
    assert_matches_onnxruntime(model, {"x": {3: 1.5, 0: -2.25, 7: 4.0} | gaps})
    texts = load(of_a_map("CastMap", TensorProto.INT64, TensorProto.STRING, **options))
    expected = [2, 1] if form == "DENSE" else [2, 0, 0, 1, 0]
    assert texts.run([{3: "1", 0: "2"}])[0].astype(float).tolist() == [expected]


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": floats(3), "targets": 2}, "do not make 2 equal rows"),
        (
            "LinearClassifier",
            {"coefficients": floats(3)},
            "needs one of the attributes classlabels",
        ),
        (
            "SVMRegressor",
            {"n_supports": 2, "support_vectors": floats(6), "rho": [1.0]},
            "coefficients has 0",
        ),
        ("SVMClassifier", {"classlabels_ints": [1, 2], "vectors_per_class": [-1, 2]}, "-1 support"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1, 2]}, "1 key, but 2 values"),
        ("OneHotEncoder", {"cats_int64s": [1], "cats_strings": ["a"]}, "more than one attribute"),
    ],
)
def test_a_malformed_node_is_refused_when_it_is_opened(op, attributes, message):
    with pytest.raises(hr.ModelError, match=message):
        load(operator_model(ML + op, [X], **attributes)[0])


def test_the_builder_makes_a_classifier_that_onnxruntime_runs(tmp_path):
    graph = hr.Graph()
    x = graph.op("Cast", graph.input("x", np.int64, ["rows", 3]), to=np.float32)
    labels = {"classlabels_strings": ["no", "yes"]}
    label, scores = graph.multi_op(
        ML + "LinearClassifier", x, outputs=2, coefficients=floats(6), intercepts=[0, 1], **labels
    )
    graph.output(label, "label")
    graph.output(graph.op(ML + "ZipMap", scores, **labels), "scores")
    graph.output(graph.op(ML + "LabelEncoder", label, keys_strings=["yes"], values_int64s=[1]))
    graph.save(tmp_path / "built.onnx")
    assert label.dtype == object
    assert_matches_onnxruntime(str(tmp_path / "built.onnx"), {"x": integers(-5, 5, 9, 3)})
