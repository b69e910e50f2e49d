"""Models that scikit-learn, XGBoost, LightGBM and CatBoost have trained, beside ONNX Runtime."""

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import (
    cluster,
    compose,
    cross_decomposition,
    datasets,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union
from support import assert_close, assert_matches_onnxruntime, load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X, CLASSES = datasets.make_classification(400, 8, n_informative=5, n_classes=3, random_state=0)
X = X.astype(np.float32)
WITH_GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.float32("nan"), X)
TARGETS = {
    "two classes": (CLASSES == 1).astype(np.int64),
    "three names": np.array(["ash", "birch", "cèdre"])[CLASSES],
}
AMOUNTS = X[:, 0] * X[:, 1] + 3 * X[:, 2]
TRAINING = slice(300)


def named(estimators):
    def name(estimator):
        steps = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
        return "+".join(type(step).__name__ for step in steps)

    return pytest.mark.parametrize("estimator", estimators, ids=name)


def fitted(estimator, x, y):
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return estimator.set_params(**seeds).fit(x[TRAINING], None if y is None else y[TRAINING])


def check(model, x, tolerance=1e-4):
    name = model.graph.input[0].name
    assert_matches_onnxruntime(model, {name: x}, tolerance=tolerance)
    # The tolerance is relative, and a single score may be near zero.
    assert_matches_onnxruntime(model, {name: x[-1:]}, tolerance=100 * tolerance)


@pytest.mark.parametrize("target", TARGETS)
@named(
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
        LinearDiscriminantAnalysis(),
        naive_bayes.GaussianNB(),
        naive_bayes.BernoulliNB(),
        svm.SVC(),
        svm.SVC(kernel="poly", probability=True),
        svm.NuSVC(kernel="sigmoid"),
        svm.LinearSVC(),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier(16, max_iter=30),
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(15),
        ensemble.ExtraTreesClassifier(15),
        ensemble.GradientBoostingClassifier(n_estimators=20),
        ensemble.HistGradientBoostingClassifier(max_iter=20),
        ensemble.AdaBoostClassifier(n_estimators=8),
        ensemble.BaggingClassifier(n_estimators=5),
        ensemble.VotingClassifier(
            [("a", linear_model.LogisticRegression()), ("b", naive_bayes.GaussianNB())],
            voting="soft",
            flatten_transform=False,
        ),
        ensemble.StackingClassifier([("a", tree.DecisionTreeClassifier(max_depth=3))]),
        CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        OneVsRestClassifier(linear_model.LogisticRegression()),
        make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(4), svm.SVC()),
        make_pipeline(preprocessing.StandardScaler(), ensemble.RandomForestClassifier(15)),
        make_pipeline(feature_selection.SelectKBest(k=4), tree.DecisionTreeClassifier()),
    ]
)
def test_classifiers(estimator, target):
    check(to_onnx(fitted(estimator, X, TARGETS[target]), X[:1]), X)


@named(
    [
        linear_model.LinearRegression(),
        linear_model.ElasticNet(0.1),
        linear_model.BayesianRidge(),
        cross_decomposition.PLSRegression(),
        svm.SVR(),
        svm.LinearSVR(),
        neighbors.KNeighborsRegressor(weights="distance"),
        neural_network.MLPRegressor(hidden_layer_sizes=16, max_iter=30),
        GaussianProcessRegressor(alpha=0.1, optimizer=None),
        tree.DecisionTreeRegressor(),
        ensemble.RandomForestRegressor(15),
        ensemble.GradientBoostingRegressor(n_estimators=20),
        ensemble.HistGradientBoostingRegressor(max_iter=20),
        ensemble.AdaBoostRegressor(n_estimators=8),
        make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Ridge()),
    ]
)
def test_regressors(estimator):
    check(to_onnx(fitted(estimator, X, AMOUNTS), X[:1]), X[300:], 1e-3)


@named([ensemble.RandomForestRegressor(5), MultiOutputRegressor(linear_model.Ridge())])
def test_several_targets(estimator):
    check(to_onnx(fitted(estimator, X, np.stack([AMOUNTS, X[:, 3]], 1)), X[:1]), X)


@named([linear_model.Ridge(), GaussianProcessRegressor(optimizer=None)])
def test_doubles(estimator):
    x = X.astype(np.float64)
    model = to_onnx(fitted(estimator, x, CLASSES), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    check(model, x, 1e-9)


@named(
    [
        cluster.KMeans(4),
        mixture.GaussianMixture(2, reg_covar=0.1),
        ensemble.IsolationForest(n_estimators=5),
        neighbors.LocalOutlierFactor(novelty=True),
        svm.OneClassSVM(),
        decomposition.TruncatedSVD(3),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Normalizer(),
        preprocessing.Binarizer(),
        preprocessing.PowerTransformer(),
        preprocessing.KBinsDiscretizer(encode="onehot-dense"),
        make_union(decomposition.PCA(2), preprocessing.MaxAbsScaler()),
    ]
)
def test_without_targets(estimator):
    check(to_onnx(fitted(estimator, X, None), X[:1], target_opset={"": 18, "ai.onnx.ml": 3}), X)


@named(
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.PolynomialFeatures(3),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
    ]
)
def test_a_step_that_trees_may_follow_gives_the_same_bits(estimator):
    check(to_onnx(fitted(estimator, X, None), X[:1]), X, 0)


@named([tree.DecisionTreeClassifier(max_depth=3), ensemble.RandomForestClassifier(3, max_depth=3)])
def test_decision_paths(estimator):
    options = {"decision_path": True, "decision_leaf": True, "zipmap": False}
    model = to_onnx(fitted(estimator, X, CLASSES), X[:1], options=options)
    check(model, X)
    assert load(model).run([X])[3].ravel().tolist() == estimator.apply(X).ravel().tolist()


def test_the_greatest_of_a_row_passes_over_missing_values():
    check(to_onnx(preprocessing.Normalizer("max").fit(X), X[:1]), WITH_GAPS, 0)


def test_neighbours_by_cdist():
    estimator = fitted(neighbors.KNeighborsClassifier(), X, CLASSES)
    model = to_onnx(estimator, X[:1], options={"optim": "cdist", "zipmap": False})
    assert "CDist" in [node.op_type for node in model.graph.node]
    check(model, X)


@named(
    [
        ensemble.HistGradientBoostingClassifier(max_iter=20),
        ensemble.RandomForestClassifier(15),
        make_pipeline(impute.SimpleImputer(), linear_model.LogisticRegression()),
        impute.KNNImputer(),
    ]
)
def test_missing_values(estimator):
    check(to_onnx(fitted(estimator, WITH_GAPS, CLASSES), X[:1]), WITH_GAPS)


def sentences(count):
    generator = np.random.default_rng(0)
    text = "The cat Dog sat on a mat, café naïve 42 x_y isn't BIG river! 東京 über-all"
    words = text.split()
    return np.array(
        [" ".join(generator.choice(words, generator.integers(9))) for _ in range(count)]
    )


TEXTS = sentences(len(X)).astype(object)


@named(
    [
        make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression()),
        make_pipeline(TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True), svm.SVC()),
        make_pipeline(
            TfidfVectorizer(stop_words="english"),
            ensemble.GradientBoostingClassifier(n_estimators=9),
        ),
        make_pipeline(CountVectorizer(binary=True, lowercase=False), naive_bayes.MultinomialNB()),
        make_pipeline(CountVectorizer(), TfidfTransformer(norm="l1"), naive_bayes.ComplementNB()),
        CountVectorizer(analyzer="char", ngram_range=(1, 2), lowercase=False),
    ]
)
def test_texts(estimator):
    options = {type(step): {"locale": "C.UTF-8"} for step in (TfidfVectorizer(), CountVectorizer())}
    column = [("text", data_types.StringTensorType([None, 1]))]
    model = to_onnx(
        fitted(estimator, TEXTS, TARGETS["three names"]), initial_types=column, options=options
    )
    check(model, TEXTS[:, None])


@pytest.mark.parametrize(
    "encoder",
    [preprocessing.OneHotEncoder(handle_unknown="ignore"), preprocessing.OrdinalEncoder()],
)
def test_a_table_of_numbers_and_categories(encoder):
    table = pd.DataFrame({"age": WITH_GAPS[:, 0], "fare": X[:, 1], "deck": CLASSES * 7 % 5})
    table["port"] = np.array(["Cork", "Köln", "Oslo", ""], object)[np.arange(len(X)) % 4]
    numbers = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numbers, ["age", "fare"]), (encoder, ["port"]), (encoder, ["deck"])
    )
    estimator = make_pipeline(columns, ensemble.GradientBoostingClassifier(n_estimators=10))
    kinds = [data_types.FloatTensorType] * 2 + [
        data_types.Int64TensorType,
        data_types.StringTensorType,
    ]
    inputs = [(name, kind([None, 1])) for name, kind in zip(table, kinds, strict=True)]
    model = to_onnx(fitted(estimator, table, TARGETS["two classes"]), initial_types=inputs)
    assert_matches_onnxruntime(model, {name: table[name].to_numpy()[:, None] for name in table})


def test_dictionaries():
    rows = [{"a": float(x[0]), f"k{c}": 1.0} for x, c in zip(X, CLASSES, strict=True)]
    estimator = fitted(
        make_pipeline(DictVectorizer(sparse=False), linear_model.Ridge()), rows, AMOUNTS
    )
    kind = data_types.DictionaryType(
        data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    )
    model = to_onnx(estimator, initial_types=[("row", kind)])
    assert_matches_onnxruntime(model, *({"row": row} for row in rows[:5]), {"row": {"unseen": 1.0}})


def test_hashed_features():
    words = np.array([["cat", "dog"], ["café", "a much longer word"], ["x", "x"]], object)
    estimator = FeatureHasher(8, input_type="string", dtype=np.float32)
    model = to_onnx(estimator, initial_types=[("words", data_types.StringTensorType([None, 2]))])
    check(model, words)


BOOSTED_INPUT = [("x", FloatTensorType([None, X.shape[1]]))]
BOOSTED_TARGETS = {"two classes": CLASSES % 2, "three classes": CLASSES, "amounts": AMOUNTS}


def check_with_its_library(model, estimator, x):
    """The library itself is a second judge."""
    outputs = load(model).run({model.graph.input[0].name: x})
    if not hasattr(estimator, "predict_proba"):
        return assert_close(outputs[0].ravel(), estimator.predict(x).astype(np.float32))
    labels, rows = outputs
    table = (
        np.array([[*row.values()] for row in rows], np.float32) if isinstance(rows, list) else rows
    )
    assert_close(table, estimator.predict_proba(x).astype(np.float32))
    assert labels.tolist() == estimator.predict(x).ravel().tolist()
    return None


@pytest.mark.parametrize("target", BOOSTED_TARGETS)
def test_xgboost(target):
    kind = xgboost.XGBRegressor if target == "amounts" else xgboost.XGBClassifier
    estimator = fitted(kind(n_estimators=30, n_jobs=1), WITH_GAPS, BOOSTED_TARGETS[target])
    model = onnxmltools.convert_xgboost(estimator, initial_types=BOOSTED_INPUT)
    check(model, WITH_GAPS)
    check_with_its_library(model, estimator, WITH_GAPS)


@pytest.mark.parametrize("categories", ["auto", [0]])
@pytest.mark.parametrize("target", BOOSTED_TARGETS)
def test_lightgbm(target, categories):
    x = WITH_GAPS.copy()
    x[:, 0] = (np.arange(len(x)) % 4 * 3 + CLASSES) * 5 % 12
    kind = lightgbm.LGBMRegressor if target == "amounts" else lightgbm.LGBMClassifier
    estimator = kind(
        n_estimators=30, min_child_samples=3, min_data_per_group=3, n_jobs=1, verbose=-1
    )
    estimator.fit(x[TRAINING], BOOSTED_TARGETS[target][TRAINING], categorical_feature=categories)
    model = onnxmltools.convert_lightgbm(estimator, initial_types=BOOSTED_INPUT)
    check(model, x)
    check_with_its_library(model, estimator, x)


@pytest.mark.parametrize("target", BOOSTED_TARGETS)
def test_catboost(target, tmp_path):
    kind = catboost.CatBoostRegressor if target == "amounts" else catboost.CatBoostClassifier
    estimator = kind(iterations=30, thread_count=1, verbose=False, allow_writing_files=False)
    estimator.fit(X[TRAINING], BOOSTED_TARGETS[target][TRAINING])
    estimator.save_model(str(tmp_path / "model.onnx"), format="onnx")
    model = onnx.load(tmp_path / "model.onnx")
    check(model, X)
    check_with_its_library(model, estimator, X)
