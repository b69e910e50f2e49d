"""Tree ensembles beside ONNX Runtime, their own libraries and the compilers of trees."""

import functools
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import lleaves
import numpy as np
import onnxmltools
import onnxruntime
import tl2cgen
import treelite
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from report import interleaved, print_table
from skl2onnx import to_onnx
from sklearn import datasets, ensemble

import headrace as hr
import headrace.onnxruntime

THREADS = 2
FEATURES = 50
TRAINING_ROWS = 20_000
MANY_ROWS = 10_000
TOLERANCE = 1e-4
INPUT = [("x", FloatTensorType([None, FEATURES]))]
PEERS = ["ONNX Runtime", "Its library", "lleaves", "TL2cgen"]

Array = NDArray[Any]
Predictor = Callable[[Array], Any]


@dataclass
class Trained:
    onnx: bytes
    # Each takes a number of threads.
    peers: dict[str, Callable[[int], Predictor]]


def compiled_by_tl2cgen(model: Any, folder: Path) -> Callable[[int], Predictor]:
    library = folder / "trees.so"
    settings = {"parallel_comp": 8, "quantize": 1}
    tl2cgen.export_lib(model, "gcc", library, settings, options=["-march=native"])

    def with_threads(threads: int) -> Predictor:
        predictor = tl2cgen.Predictor(library, nthread=threads)
        return lambda x: predictor.predict(tl2cgen.DMatrix(x))

    return with_threads


def by_xgboost(estimator: Any, x: Array, y: Array, folder: Path) -> Trained:
    booster = estimator.fit(x, y).get_booster()

    def own(threads: int) -> Predictor:
        copy = booster.copy()
        copy.set_param("nthread", threads)
        return functools.partial(copy.inplace_predict, validate_features=False)

    compiled = compiled_by_tl2cgen(treelite.frontend.from_xgboost(booster), folder)
    model = onnxmltools.convert_xgboost(estimator, initial_types=INPUT)
    return Trained(model.SerializeToString(), {"Its library": own, "TL2cgen": compiled})


def by_lightgbm(estimator: Any, x: Array, y: Array, folder: Path) -> Trained:
    booster = estimator.set_params(verbose=-1).fit(x, y).booster_
    booster.save_model(folder / "model.txt")
    compiled = lleaves.Model(folder / "model.txt")
    compiled.compile(use_fp64=False)
    peers: dict[str, Callable[[int], Predictor]] = {
        "Its library": lambda threads: functools.partial(booster.predict, num_threads=threads),
        "lleaves": lambda threads: functools.partial(compiled.predict, n_jobs=threads),
    }
    model = onnxmltools.convert_lightgbm(estimator, initial_types=INPUT, zipmap=False)
    return Trained(model.SerializeToString(), peers)


def by_catboost(estimator: Any, x: Array, y: Array, folder: Path) -> Trained:
    estimator.set_params(verbose=False, allow_writing_files=False)
    estimator.fit(x, y).save_model(str(folder / "model.onnx"), format="onnx")

    def own(threads: int) -> Predictor:
        return functools.partial(estimator.predict, thread_count=threads)

    return Trained((folder / "model.onnx").read_bytes(), {"Its library": own})


def by_sklearn(estimator: Any, x: Array, y: Array, folder: Path) -> Trained:
    estimator.set_params(n_jobs=THREADS, random_state=0).fit(x, y)
    is_classifier = hasattr(estimator, "predict_proba")

    def own(threads: int) -> Predictor:
        return lambda rows: estimator.set_params(n_jobs=threads).predict(rows)

    model = to_onnx(estimator, x[:1], options={"zipmap": False} if is_classifier else None)
    return Trained(model.SerializeToString(), {"Its library": own})


# How each is trained, and its number of classes. 0 stands for a regression.
CASES: dict[str, tuple[Callable[..., Trained], Any, int]] = {
    "XGBoost, 300 trees of depth 6": (by_xgboost, xgboost.XGBClassifier(n_estimators=300), 2),
    "XGBoost, 100 trees of depth 10": (by_xgboost, xgboost.XGBRegressor(max_depth=10), 0),
    "LightGBM, 500 trees of 31 leaves": (by_lightgbm, lightgbm.LGBMRegressor(n_estimators=500), 0),
    "LightGBM, 5 x 100 trees": (by_lightgbm, lightgbm.LGBMClassifier(), 5),
    "LightGBM, 100 trees of 255 leaves": (by_lightgbm, lightgbm.LGBMClassifier(num_leaves=255), 2),
    "CatBoost, 500 trees of depth 6": (by_catboost, catboost.CatBoostRegressor(iterations=500), 0),
    "Random forest, 100 of depth 8": (by_sklearn, ensemble.RandomForestClassifier(max_depth=8), 5),
    "Random forest, 100 in full": (by_sklearn, ensemble.RandomForestClassifier(), 2),
    "Extra trees, 100 of depth 14": (by_sklearn, ensemble.ExtraTreesRegressor(max_depth=14), 0),
}


def make_data(classes: int) -> tuple[Array, Array]:
    rows = TRAINING_ROWS + MANY_ROWS
    if classes == 0:
        x, y = datasets.make_friedman1(rows, FEATURES, noise=1, random_state=0)
    else:
        x, y = datasets.make_classification(
            rows, FEATURES, n_informative=20, n_classes=classes, flip_y=0.05, random_state=0
        )
    return x.astype(np.float32), y


def session_of(runtime: Any, model: bytes, threads: int) -> Predictor:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = runtime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


def seconds_for_each(predict: Predictor, batches: list[Array]) -> float:
    """Single rows differ from call to call, or the processor would learn their branches."""
    predict(batches[-1])
    started = time.perf_counter()
    calls = 0
    while time.perf_counter() - started < 0.1:
        predict(batches[calls % len(batches)])
        calls += 1
    return (time.perf_counter() - started) / calls


def compare(name: str, trained: Trained, batches: list[Array]) -> list[str]:
    """Headrace has its default settings, and each peer the better of one thread and two."""
    peers = {"ONNX Runtime": functools.partial(session_of, onnxruntime, trained.onnx)}
    predictors = {"Headrace": session_of(headrace.onnxruntime, trained.onnx, 0)}
    for peer, with_threads in (peers | trained.peers).items():
        predictors |= {f"{peer} {count}": with_threads(count) for count in (1, THREADS)}
    timers = {
        key: functools.partial(seconds_for_each, predict, batches)
        for key, predict in predictors.items()
    }
    seconds = interleaved(name, timers, rounds=3, pause=0.1)
    scale = 1e6 if len(batches[0]) == 1 else 1e3
    ours = seconds["Headrace"]
    cells = [name, f"{ours * scale:.1f}"]
    for peer in PEERS:
        best = min((value for key, value in seconds.items() if key.startswith(peer)), default=0)
        cells.append(f"{best * scale:.1f} ({best / ours:.1f}x)" if best else "")
    return cells


def matches_onnxruntime(model: bytes, x: Array) -> bool:
    scores = hr.Model(model).run([x])[-1]
    expected = session_of(onnxruntime, model, 1)(x)[-1]
    return bool(np.abs(scores - expected).max() <= TOLERANCE * np.abs(expected).max())


def main() -> None:
    warnings.simplefilter("ignore")
    many = [["Model", "Headrace", *PEERS]]
    single = [many[0]]
    for name, (train, estimator, classes) in CASES.items():
        print(f"Training and compiling: {name}", file=sys.stderr)
        x, y = make_data(classes)
        unseen = x[TRAINING_ROWS:]
        with tempfile.TemporaryDirectory() as folder:
            trained = train(estimator, x[:TRAINING_ROWS], y[:TRAINING_ROWS], Path(folder))
            if not matches_onnxruntime(trained.onnx, unseen):
                sys.exit(f"Headrace's outputs differ from ONNX Runtime's: {name}")
            many.append(compare(name, trained, [unseen]))
            single.append(compare(name, trained, list(unseen[:, None])))
    print_table(f"Milliseconds for {MANY_ROWS:,} rows, and how many times Headrace's", many)
    print_table("Microseconds for one row", single)


if __name__ == "__main__":
    main()
