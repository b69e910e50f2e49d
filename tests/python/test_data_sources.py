"""`fit`, `evaluate` and `quantize` on folders of images, and on batches that come one by one."""

import itertools
import json
import weakref

import numpy as np
import pytest
from photos import MEAN, NAMES, STD, as_input, classifier, logits_of, softmax, write_folder
from support import integers, normal

import headrace as hr

each = pytest.mark.parametrize
X, Y = normal(22, 3, 4, 5), integers(0, 3, 22)
LABELS = np.arange(12) // 4


def trainer_of(classes=3, **options):
    return hr.Trainer(classifier(classes), batch_size=5, optimizer=hr.SGD(lr=0.1), **options)


def pairs(x=X, y=Y):
    for first in range(0, len(x), 5):
        yield x[first : first + 5], y[first : first + 5]


def metrics_of(x, y):
    chances = softmax(logits_of(x))[y >= 0]
    y = y[y >= 0]
    return {
        "loss": -np.log(chances[np.arange(len(y)), y]).mean(),
        "accuracy": (chances.argmax(1) == y).mean(),
    }


def pytorchs_loader(x=X, y=Y, **options):
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    return torch.utils.data.DataLoader(dataset, batch_size=5, **options)


FORMS = {
    "function": lambda: pairs,
    "list": lambda: list(pairs()),
    "dicts": lambda: [
        {"image": x, "labels": y, "file": ["a"] * len(x), "id": y} for x, y in pairs()
    ],
    "named": lambda: [({"image": x}, {"scores": y}) for x, y in pairs()],
    "nested": lambda: [(x.tolist(), y.tolist()) for x, y in pairs()],
    "DataLoader": pytorchs_loader,
    "workers": lambda: pytorchs_loader(num_workers=1),
}


@each("form", FORMS)
def test_batches_train_as_their_arrays_do(form):
    by_arrays, by_batches = trainer_of(), trainer_of()
    assert by_batches.evaluate(FORMS[form]()) == pytest.approx(metrics_of(X, Y), rel=1e-5)
    expected = by_arrays.fit(X, Y, epochs=3, shuffle=False, validation=(X, Y))
    history = by_batches.fit(FORMS[form](), epochs=3, validation=FORMS[form]())
    assert history == {name: pytest.approx(values, rel=1e-5) for name, values in expected.items()}
    np.testing.assert_equal(by_batches.weights(), by_arrays.weights())


def test_a_mean_over_batches_counts_each_label_that_is_not_ignored():
    y = np.where(np.arange(22) < 8, -100, Y)
    assert trainer_of().evaluate(pairs(X, y)) == pytest.approx(metrics_of(X, y), rel=1e-5)
    summed = trainer_of(reduction="sum").evaluate(pairs(X, y))
    assert summed["loss"] == pytest.approx(14 * metrics_of(X, y)["loss"], rel=1e-5)


def test_two_batches_are_not_taken_for_x_and_y():
    by_batches = trainer_of().fit(X, Y, validation=list(pairs(X[:10], Y[:10])))
    by_arrays = trainer_of().fit(X, Y, validation=[X[:10], Y[:10]])
    in_tuples = trainer_of().fit((X, Y), validation=tuple(pairs(X[:10], Y[:10])))
    assert by_batches["val_loss"] == in_tuples["val_loss"] == pytest.approx(by_arrays["val_loss"])


@each("call", ["fit", "evaluate", "quantize"])
def test_earlier_batches_are_let_go(call, tmp_path):
    alive, counts = weakref.WeakValueDictionary(), []

    def batches():
        for number in range(40):
            alive[number] = x = X.copy()
            counts.append(len(alive))
            yield x, Y

    if call == "quantize":
        hr.quantize(classifier(), tmp_path / "q.onnx", batches(), max_drop=1)
    else:
        getattr(trainer_of(), call)(batches())
    assert len(counts) == 40 and max(counts) <= 3


@each(
    ("data", "options", "message"),
    [
        (pairs(), {"epochs": 2}, "an iterator lasts for one epoch"),
        (pairs, {"epochs": 2, "validation": pairs()}, "an iterator lasts for one epoch"),
        (pairs, {"validation": 0.1}, "cannot be held out"),
        (pairs, {"shuffle": True}, "shuffle where they are made"),
        (pairs, {"drop_last": True}, "set it where the batches are made"),
        ([], {}, "the data has no batches"),
        (X, {}, "the targets y are missing"),
        ([X], {}, "batch 1: it has no targets"),
        (list(zip(X, Y, strict=True)), {}, "it is one sample; group"),
        ([(X, Y[:3])], {}, "batch 1: .* has 3 samples"),
        ([{"imag": X, "labels": Y}], {}, 'did you mean "image"'),
    ],
)
def test_bad_batches_change_nothing(data, options, message):
    trainer = trainer_of()
    with pytest.raises(hr.InputError, match=message):
        trainer.fit(data, **options)
    np.testing.assert_equal(trainer.weights(), trainer_of().weights())


def test_the_iterables_own_error_comes_through():
    def batches():
        yield X, Y
        raise KeyError("gone")

    with pytest.raises(KeyError, match="gone"):
        trainer_of().fit(batches)


def test_a_folder_trains_as_its_arrays_do(tmp_path):
    x = as_input(write_folder(tmp_path / "train"))
    held_out = as_input(write_folder(tmp_path / "test", NAMES[1:], seed=1)), LABELS[4:]
    folder = hr.ImageFolder(tmp_path / "train", mean=MEAN, std=STD)
    by_arrays, by_folder = trainer_of(), trainer_of()
    assert by_folder.evaluate(folder) == pytest.approx(metrics_of(x, LABELS), rel=1e-5)
    expected = by_arrays.fit(x, LABELS, epochs=3, validation=held_out, prepare=np.negative)
    history = by_folder.fit(folder, epochs=3, validation=tmp_path / "test", prepare=np.negative)
    assert history == {name: pytest.approx(values, rel=1e-4) for name, values in expected.items()}

    # A checkpoint carries the names and the normalisation.
    by_folder.save(tmp_path / "state.safetensors")
    restored = trainer_of()
    restored.restore(tmp_path / "state.safetensors")
    assert restored.class_names == NAMES
    assert restored.evaluate(str(tmp_path / "test")) == pytest.approx(
        by_arrays.evaluate(*held_out), rel=1e-4
    )


def test_a_folder_that_does_not_fit_changes_nothing(tmp_path):
    write_folder(tmp_path / "photos")
    with pytest.raises(
        hr.InputError, match="has 3 classes, but the model has 1000; give the trainer classes=3"
    ):
        trainer_of(1000).fit(tmp_path / "photos")
    trainer = trainer_of()
    with pytest.raises(hr.InputError, match="if those are the classes, give it instead"):
        trainer.fit(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        trainer.fit(tmp_path / "absent")
    with pytest.raises(hr.InputError, match="leave out y"):
        trainer.fit(tmp_path / "photos", LABELS)
    write_folder(tmp_path / "one", ["ant"])
    with pytest.raises(hr.InputError, match='only the class "ant"'):
        trainer.fit(tmp_path / "one")
    (tmp_path / "photos/bee/8.jpg").touch(), (tmp_path / "photos/cat/9.jpg").touch()
    with pytest.raises(hr.InputError, match=r'8\.jpg" cannot be read.*\n.*9\.jpg" cannot be read'):
        trainer.fit(tmp_path / "photos", shuffle=False)
    np.testing.assert_equal(trainer.weights(), trainer_of().weights())
    assert trainer.class_names == []


def test_a_trainer_keeps_the_classes_and_the_scaling_that_it_has_learnt(tmp_path):
    write_folder(tmp_path / "photos"), write_folder(tmp_path / "other", ["bee", "cat", "dog"])
    trainer = trainer_of()
    trainer.fit(hr.ImageFolder(tmp_path / "photos", mean=0.5))
    trainer.fit(hr.ImageFolder(tmp_path / "photos", mean=[0.5] * 3))
    with pytest.raises(hr.InputError, match="has learnt other classes"):
        trainer.fit(tmp_path / "other")
    with pytest.raises(hr.InputError, match=r"begun with a mean of \[0.5, 0.5, 0.5\]"):
        trainer.fit(hr.ImageFolder(tmp_path / "photos", mean=0.4))
    assert trainer.class_names == NAMES and trainer.epochs_done == 2


def test_folders_that_are_numbers_must_sort_in_one_way_only(tmp_path):
    pixels = write_folder(tmp_path / "padded", [f"{number:02}" for number in range(12)])
    expected = trainer_of(12).evaluate(as_input(pixels, 0, 1), np.arange(48) // 4)
    assert trainer_of(12).evaluate(tmp_path / "padded") == pytest.approx(expected, rel=1e-5)
    write_folder(tmp_path / "plain", [str(number) for number in range(12)])
    with pytest.raises(hr.InputError, match="name the folders 00, 01"):
        trainer_of(12).evaluate(tmp_path / "plain")


@each("as_data", [lambda x, y: [x, y], lambda x, y: [list(pairs(x, y))]])
def test_augmenting_follows_preparing_and_spares_validation(as_data):
    varied = trainer_of().fit(
        *as_data(X, Y),
        validation=(X, Y),
        prepare=lambda x: x + 1,
        augment=lambda x: 2 * x[..., ::-1],
    )
    plain = trainer_of().fit(*as_data(2 * (X + 1)[..., ::-1], Y), validation=(X + 1, Y))
    assert varied == plain


def test_augmenting_spares_the_images_that_are_held_out(tmp_path):
    write_folder(tmp_path / "photos")
    seen = set()

    def note(batch):
        seen.update(image.tobytes() for image in batch)
        return batch

    trainer_of().fit(tmp_path / "photos", validation=0.25, augment=note)
    assert len(seen) == 9


def test_an_export_is_told_what_only_the_user_knows(tmp_path):
    trainer_of().export(tmp_path / "a.onnx", class_names=NAMES, mean=0.5)
    write_folder(tmp_path / "photos", ["ant", "bee", "dog"])
    with pytest.raises(hr.InputError, match='the model has no class "dog"'):
        hr.Trainer(tmp_path / "a.onnx").evaluate(tmp_path / "photos")
    hr.Trainer(tmp_path / "a.onnx", classes=2).export(tmp_path / "b.onnx")
    stored = hr.Model(tmp_path / "b.onnx").metadata["headrace.data"]
    assert json.loads(stored) == {"version": 1, "mean": [0.5]}
    for count in (2, 4):
        with pytest.raises(hr.InputError, match=f"3 names of classes, but the model has {count}"):
            trainer_of(count).export(tmp_path / "c.onnx", class_names=NAMES)
    with pytest.raises(hr.InputError, match="must be a list"):
        trainer_of().export(tmp_path / "c.onnx", class_names="abc")
    with pytest.raises(hr.InputError, match=r"size is \[64, 64, 3\], but the model takes"):
        trainer_of().export(tmp_path / "c.onnx", size=64)


def test_a_folder_holds_out_images_of_every_class_even_without_shuffling(tmp_path):
    x = as_input(write_folder(tmp_path / "photos", each=20), 0, 1)
    seen = []
    trainer_of().fit(
        tmp_path / "photos",
        validation=0.33,
        shuffle=False,
        prepare=lambda batch: seen.append(batch) or batch,
    )
    held_out = np.concatenate(seen[-4:])
    rows = np.abs(held_out[:, None] - x).sum((2, 3, 4)).argmin(1)
    assert len(rows) == 20 and set(rows // 20) == {0, 1, 2}


def test_quantising_takes_all_images_if_most_are_in_no_class(tmp_path):
    write_folder(tmp_path / "photos", ["ant"], each=12)
    write_folder(tmp_path / "photos/ant", ["thumbs"], each=2)
    report = hr.quantize(classifier(), tmp_path / "q.onnx", tmp_path / "photos/ant", max_drop=1)
    assert (report.calibration_samples + report.measured_samples, report.accuracy) == (14, None)


@each("form", [*sorted(FORMS.keys() - {"nested"}), "inputs", "even", "uneven", "samples", "pair"])
def test_batches_quantise_as_their_arrays_do(form, tmp_path):
    unlabelled = {
        "inputs": lambda: (x for x, _ in pairs()),
        "even": lambda: np.split(X, 2),
        "uneven": lambda: [x for x, _ in pairs()],
    }
    forms = {
        **FORMS,
        **unlabelled,
        "pair": lambda: (X, Y),
        "samples": lambda: zip(X, Y, strict=True),
    }
    labels = None if form in unlabelled else Y
    expected = hr.quantize(classifier(), tmp_path / "a.onnx", X, labels=labels, max_drop=1)
    report = hr.quantize(classifier(), tmp_path / "b.onnx", forms[form](), max_drop=1)
    assert (report.error, report.accuracy) == (expected.error, expected.accuracy)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_a_folder_quantises_as_its_arrays_do(tmp_path):
    x = as_input(write_folder(tmp_path / "photos", each=20))
    expected = hr.quantize(classifier(), tmp_path / "a.onnx", x, labels=np.arange(60) // 20)
    report = hr.quantize(
        classifier(), tmp_path / "b.onnx", hr.ImageFolder(tmp_path / "photos", mean=MEAN, std=STD)
    )
    assert (report.error, report.accuracy) == pytest.approx(
        (expected.error, expected.accuracy), rel=0.01
    )
    assert json.loads(hr.Model(tmp_path / "b.onnx").metadata["headrace.data"])["std"] == STD


def test_quantising_looks_at_the_end_of_sorted_data_and_leaves_endless_data(tmp_path, capfd):
    x = normal(500, 3, 4, 5)
    right = logits_of(x).argmax(1)
    sorted_batches = [(x, right)] * 20 + [(x, (right + 1) % 3)] * 20
    report = hr.quantize(classifier(), tmp_path / "q.onnx", iter(sorted_batches))
    assert report.source_accuracy == pytest.approx(0.5, abs=0.05)
    assert hr.quantize(classifier(), tmp_path / "q.onnx", itertools.repeat(x)).agreement > 0.9
    assert capfd.readouterr().err.count("may be endless") == 1


def test_batches_of_different_lengths_are_padded_for_quantising(tmp_path):
    graph = hr.Graph()
    graph.output(graph.input("x", np.float32, ["n", "length", 32]) @ normal(32, 32))
    batches = [normal(8, length, 32, seed=length) for length in (3, 7, 5)]
    padded = np.concatenate([np.pad(x, [(0, 0), (0, 7 - x.shape[1]), (0, 0)]) for x in batches])
    (
        hr.quantize(graph, tmp_path / "a.onnx", padded),
        hr.quantize(graph, tmp_path / "b.onnx", iter(batches)),
    )
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_one_long_sample_does_not_pad_all_the_others(tmp_path, capfd):
    graph = hr.Graph()
    graph.output(graph.input("x", np.float32, ["n", "length", 32]) @ normal(32, 32))
    short = normal(100, 4, 32)
    hr.quantize(graph, tmp_path / "a.onnx", short)
    hr.quantize(graph, tmp_path / "b.onnx", iter([short[:9], normal(1, 500, 32), short[9:]]))
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert "left out 1 sample" in capfd.readouterr().err
