"""Tensors of strings, and the operators on text."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support import (
    assert_matches_onnxruntime,
    check_operator,
    load,
    make_model,
    node,
    operator_model,
    run_operator,
    spec,
    strings,
)

import headrace as hr

GRID = strings(["b", "", "é\0x"], ["b", "a" * 100, "日本"])
TEXTS = strings("The cat, the DOG; a café", "", "x", "one  two\tthree ", "日本 語")
# The default locale of ONNX Runtime is often not installed.
LOCALE = {"locale": "C.UTF-8"}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Identity", [GRID], {}),
        ("Transpose", [GRID], {}),
        ("Concat", [GRID, GRID[:1]], {"axis": 0}),
        ("Reshape", [GRID, np.int64([3, 2])], {}),
        ("Gather", [GRID, np.int64([2, -3])], {"axis": 1}),
        ("GatherElements", [GRID, np.int64([[1, 0, 1]])], {}),
        ("GatherND", [GRID, np.int64([[1, 2]])], {}),
        ("Slice", [GRID, np.int64([1]), np.int64([9]), np.int64([1])], {}),
        ("Expand", [GRID[:1], np.int64([2, 1])], {}),
        ("Tile", [GRID, np.int64([2, 1])], {}),
        ("Split", [GRID], {"num_outputs": 2, "outputs": 2}),
        ("ScatterND", [GRID, np.int64([[0, 1]]), strings("new")], {}),
        ("Where", [np.array([True, False, True]), GRID[0], GRID[1]], {}),
        ("Equal", [GRID, strings("b")], {}),
        ("Compress", [GRID, np.array([False, True])], {"axis": 0}),
        ("Unique", [GRID], {"outputs": 4}),
        ("Unique", [GRID], {"outputs": 4, "sorted": 0}),
        ("SplitToSequence", [GRID], {}),
        ("Shape", [GRID], {}),
        ("Cast", [GRID], {"to": onnx.TensorProto.STRING}),
        ("StringConcat", [GRID, strings(["!"], ["?"])], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("constant", [[], [1], [0, 1, 2]])
def test_strings_are_moved_and_compared(op, inputs, attributes, constant):
    check_operator(op, *inputs, constant=constant, **attributes)


@pytest.mark.parametrize(("op", "count"), [("Add", 2), ("Less", 2), ("ArgMax", 1), ("NonZero", 1)])
def test_arithmetic_on_strings_is_refused(op, count):
    with pytest.raises(hr.ModelError, match="needs numbers, but got strings"):
        run_operator(op, *[GRID] * count)


@pytest.mark.parametrize("constant", [[], [0]])
def test_casts(constant):
    numbers = [np.float32([1, 0.1, 1e-10, 123456789, np.nan, -np.inf]), np.float64([1 / 3])]
    for x in [*numbers, np.int64([-(2**63), 7]), np.uint64([2**64 - 1]), np.array([True, False])]:
        check_operator("Cast", x, to=onnx.TensorProto.STRING, constant=constant)
    whole = strings("1.7", " 2", "-3", "9007199254740993")
    check_operator("Cast", whole, to=onnx.TensorProto.INT64, constant=constant)
    check_operator(
        "CastLike", strings("+INF", "nan", "1e3 ", "-.5"), np.float32(0), constant=constant
    )
    with pytest.raises(hr.InputError, match='element 1 is "3 apples", which is not a number'):
        run_operator("Cast", strings("1", "3 apples"), to=onnx.TensorProto.FLOAT)


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_case_sensitive", [0, 1])
@pytest.mark.parametrize("words", [["The", "Straße", "ÉTÉ", "the", "Ωμέγα"], ["the"]])
def test_normalizer(action, is_case_sensitive, words):
    options = {"case_change_action": action, "is_case_sensitive": is_case_sensitive, **LOCALE}
    check_operator("StringNormalizer", strings(words), stopwords=["the", "été"], **options)
    check_operator("StringNormalizer", strings(*words), **options)


def test_the_normalizer_needs_no_locale_but_knows_turkish():
    def lowered(**options):
        given = strings("ÉI")
        return run_operator("StringNormalizer", given, case_change_action="LOWER", **options)[0][0]

    assert [lowered(), lowered(locale="C"), lowered(locale="tr_TR.UTF-8")] == [
        "éi",
        "Éi",
        "é\u0131",
    ]


@pytest.mark.parametrize("maxsplit", [None, 0, 1])
@pytest.mark.parametrize("delimiter", [None, ",", "a,"])
def test_split(maxsplit, delimiter):
    texts = strings(" a  b c ", "", "a,,b,", " ", "a,")
    check_operator("StringSplit", texts, outputs=2, maxsplit=maxsplit, delimiter=delimiter)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "how",
    [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2},
        {"tokenexp": r"\pL|\pL\pL+"},
        {"tokenexp": "q*"},
        {"tokenexp": "."},
        {"separators": [""]},
        {"separators": [r"\s", "[,;]"]},
        {"separators": [" +", "a"], "mincharnum": 3},
    ],
)
def test_tokenizer(mark, how):
    options = {"mark": mark, "mincharnum": 1, "pad_value": "#"} | how
    for texts in [TEXTS, TEXTS[:4].reshape(2, 2)]:
        check_operator("com.microsoft.Tokenizer", texts, **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "skips"), [(1, 0), (1, 2), (2, 1)])
def test_n_grams_of_strings_have_the_weights_of_their_places_in_the_pool(mode, shortest, skips):
    check_operator(
        "TfIdfVectorizer",
        strings([*"abacab"], [*"ccbxaa"]),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=skips,
        pool_strings=[*"ab", *"abcaaa", *"aca"],
        ngram_counts=[0, 2, 8],
        ngram_indexes=[5, 0, 3, 1, 2, 4],
        weights=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    )


def test_hashes_and_patterns():
    for x in [TEXTS, np.int32([3, -1]), np.float64([0.5]), np.uint64([2**63])]:
        check_operator("com.microsoft.MurmurHash3", x, seed=42, positive=0)
    check_operator("RegexFullMatch", TEXTS, pattern=r"(?i)the.*|\p{Han}+ .|")


@pytest.mark.parametrize("pattern", ["(a", r"(a)\1", "a{1001}", "(?<=a)b", "((a{99}){99}){99}"])
def test_a_bad_pattern_is_refused_when_the_model_is_opened(pattern):
    cutting = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    for op, attributes in [
        ("RegexFullMatch", {"pattern": pattern}),
        ("com.microsoft.Tokenizer", {"tokenexp": pattern, **cutting}),
        ("com.microsoft.Tokenizer", {"separators": [" ", pattern], **cutting}),
    ]:
        with pytest.raises(hr.ModelError, match="is not one of RE2's"):
            load(operator_model(op, [TEXTS], **attributes)[0])


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    assert not run_operator("RegexFullMatch", strings("a" * 100_000), pattern="(a+)+b")[0][0]


def echo():
    graph = hr.Graph()
    graph.output(graph.op("Identity", graph.input("x", str, ["n"])), "y")
    return hr.Model(graph)


@pytest.mark.parametrize(
    "given",
    [
        ["a", "é"],
        ("a", "é"),
        np.array(["a", "é"]),
        np.array(["a", "é"], np.dtypes.StringDType()),
        np.array([b"a", "é".encode()]),
        strings("a", "skipped", "é")[::2],
        [b"a", np.str_("é")],
    ],
)
def test_any_usual_form_goes_in_and_objects_come_out(given):
    (result,) = echo().run([given])
    assert (result.dtype, result.tolist()) == (object, ["a", "é"])
    assert {type(text) for text in result} == {str}


def test_every_byte_survives_and_specs_say_object():
    model = echo()
    texts = ["\0", "end\0", "\udcff", "😀" * 1000, ""]
    assert model.run([texts])[0].tolist() == texts
    assert model.run_async([texts]).result()[0].tolist() == texts
    assert model.run([[]])[0].shape == (0,)
    assert model.inputs[0].dtype == model.compile({"x": [2]}).outputs[0].dtype == object


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["a", None], "a NoneType at place 1"),
        (strings("a", 1.5), "a float at place 1"),
        ([1, 2], "is int64, but the model takes string"),
        ([["a"], ["b", "c"]], "a list at place 0"),
    ],
)
def test_what_is_no_string_is_refused(given, message):
    with pytest.raises(hr.InputError, match=message):
        echo().run([given])


def test_text_that_is_not_utf8_is_refused_where_letters_matter():
    with pytest.raises(hr.InputError, match="string 1 is not UTF-8"):
        run_operator("StringNormalizer", strings("a", "\udcff"), case_change_action="LOWER")


def test_a_loop_carries_strings_and_stacks_them():
    body = helper.make_graph(
        [
            node("Identity", ["go"], ["go_on"]),
            node("Constant", [], ["tail"], value_strings=["+"]),
            node("StringConcat", ["text", "tail"], ["longer"]),
            node("Cast", ["i"], ["turn"], to=onnx.TensorProto.STRING),
        ],
        "body",
        [spec("i", [], np.int64), spec("go", [], bool), spec("text", [2], object)],
        [spec("go_on", [], bool), spec("longer", [2], object), spec("turn", [], object)],
    )
    model = make_model(
        [node("Loop", ["count", "", "x"], ["y", "turns"], body=body)],
        [spec("count", [], np.int64), spec("x", [2], object)],
        [spec("y", [2], object), spec("turns", [None], object)],
        opset=21,
    )
    x = strings("a", "")
    assert_matches_onnxruntime(model, *({"count": np.array(n), "x": x} for n in [3, 0]))


def test_a_custom_operator_gets_and_gives_real_strings():
    hr.register_operator("text", "Reverse", lambda x: np.array([text[::-1] for text in x]))
    graph = hr.Graph()
    reversed_texts = graph.op("text.Reverse", graph.input("x", object, ["n"]))
    graph.output(graph.op("Equal", reversed_texts, ["ba"]))
    graph.output(reversed_texts)
    results = hr.Model(graph).run([["ab", "cd"]])
    assert [each.tolist() for each in results] == [[True, False], ["ba", "dc"]]


def test_the_cache_tells_models_apart_by_their_strings(tmp_path):
    def picked(*words):
        graph = hr.Graph()
        graph.output(graph.op("Gather", list(words) * 50, graph.input("i", np.int64, [1])))
        graph.save(tmp_path / "words.onnx", external_data=True)
        model = hr.Model(tmp_path / "words.onnx", cache_dir=tmp_path / "cache")
        return model.run([[1]])[0][0], model.stats()["cache_hits"]

    assert [picked("a", "b"), picked("a", "b"), picked("a", "a")] == [("b", 0), ("b", 1), ("a", 0)]
