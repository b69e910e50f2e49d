"""Fine-tuning a model."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base.checks import (
    file_path,
    named_shapes,
    optional,
    positive_count,
    real_number,
    whole_number,
)
from headrace._base.samples import to_samples
from headrace._base.sources import (
    BatchStream,
    ImageFolder,
    ImageSize,
    Numbers,
    is_list_of_batches,
    to_image_options,
    to_source,
)
from headrace._engine.model import ModelSource, Summary, TensorSpec, to_specs, to_summary
from headrace._engine.opening import open_source
from headrace._graph.graph import Graph
from headrace._train.optimizers import SGD, Adam, LoRA, to_names
from headrace.errors import InputError

Loss = str | Graph
Metrics = dict[str, float]
FilePath = str | os.PathLike[str]


def _to_callback(
    name: str, function: Any, convert: Callable[[Any], Any]
) -> Callable[[Any], Any] | None:
    """The user's function, with `convert` applied to what it returns."""
    if function is None:
        return None
    if not callable(function):
        or_ready_made = " or an hr.Schedule" if name == "schedule" else ""
        raise InputError(f"{name} is {function!r}, but must be a function{or_ready_made}")
    return lambda argument: convert(function(argument))


def _asks_to_stop(answer: object) -> bool:
    return isinstance(answer, bool | np.bool_) and bool(answer)


def _to_rate_factor(factor: Any) -> float:
    return real_number("its factor", factor)


def _to_losses(loss: Any) -> list[str | _core.Graph]:
    if loss is None:
        return []
    losses = loss if isinstance(loss, list | tuple) else [loss]
    if not all(isinstance(each, Loss) for each in losses):
        raise InputError(f"loss is {loss!r}, but must be a name or a Graph, or one for each output")
    return [each._core if isinstance(each, Graph) else each for each in losses]


def _to_trainable(trainable: Any) -> int | list[str] | None:
    if trainable is None or isinstance(trainable, int | np.integer):
        return optional(whole_number, "trainable", trainable)
    return ["*"] if trainable == "all" else to_names("trainable", trainable)


def _to_batch_function(name: str, function: Any, input_count: int) -> Callable[[Any], Any] | None:
    """For a model with one input, the user's function takes an array instead of a list."""
    callback = _to_callback(name, function, lambda inputs: to_samples(inputs, input_count))
    if callback is None or input_count > 1:
        return callback
    return lambda batch: callback(batch[0])


def _is_pair_of_samples(data: Any, input_count: int) -> bool:
    """As opposed to a list of two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    x, y = data
    if not is_list_of_batches(data):
        return True
    if isinstance(x, Mapping):
        return not isinstance(y, Mapping) or x.keys() != y.keys()
    looks_like_batches = isinstance(data, list) and isinstance(x, tuple) and isinstance(y, tuple)
    return len(x) == input_count and not looks_like_batches


def _check_streams(data: Any, validation: Any, epochs: int | None, shuffle: bool | None) -> None:
    if isinstance(data, BatchStream) and shuffle:
        raise InputError("batches are taken as they come; shuffle where they are made")
    is_read_once = any(getattr(each, "is_read_once", False) for each in (data, validation))
    if is_read_once and (epochs or 1) > 1:
        raise InputError(
            "an iterator lasts for one epoch; give a list, a DataLoader or the generator's function"
        )


class Trainer:
    """Trains the weights of a model file or a graph.

    What is left out comes from a circle file's training metadata. Without that, it is Adam, all
    weights and batches of 32. The loss is then cross-entropy for class numbers (of which -100 is
    left out), its binary form for 0 and 1 after a closing Sigmoid, and else the squared error.

    `trainable` is "all", the last so many operators that have weights, or names with `*` patterns.
    Constants, such as masks and an input's mean, are trained only if they are named.
    `schedule` gives a factor on the rate for each update, and `accumulate` batches make one.
    `classes` puts a new head on the model. `memory_budget` caps a step's working memory, in bytes.
    The ranks that an MPI launcher starts train one model together, unless `distributed` is `False`.
    The options from `threads` on are as for `Model`.
    """

    def __init__(
        self,
        source: ModelSource,
        *,
        loss: Loss | Sequence[Loss] | None = None,
        reduction: str | None = None,
        optimizer: SGD | Adam | None = None,
        trainable: str | int | Sequence[str] | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        schedule: Callable[[int], float] | None = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        classes: int | None = None,
        lora: LoRA | None = None,
        memory_budget: int | None = None,
        distributed: bool | None = None,
        threads: int | None = None,
        device: str = "cpu",
        placement: Mapping[str, str] | None = None,
        executor: str = "linear",
        scheduler: bool = False,
        profiling_mode: bool = False,
        cache_dir: FilePath | None = None,
        key: str | None = None,
        signature: str | None = None,
        dump_level: int = 0,
        dump_dir: FilePath | None = None,
    ) -> None:
        if not isinstance(optimizer, SGD | Adam | None):
            raise InputError(f"the optimizer is {optimizer!r}; use hr.SGD, hr.Adam or hr.AdamW")
        if not isinstance(lora, LoRA | None):
            raise InputError(f"lora is {lora!r}, but must be an hr.LoRA")
        opened, model = open_source(
            source,
            threads=threads,
            device=device,
            placement=placement,
            executor=executor,
            scheduler=scheduler,
            profiling_mode=profiling_mode,
            cache_dir=cache_dir,
            key=key,
            signature=signature,
            dump_level=dump_level,
            dump_dir=dump_dir,
        )
        options = {
            "loss": _to_losses(loss),
            "reduction": None if reduction is None else str(reduction),
            "optimizer": None if optimizer is None else optimizer._to_core(),
            "trainable": _to_trainable(trainable),
            "batch_size": optional(positive_count, "batch_size", batch_size),
            "seed": whole_number("seed", seed, 0, 2**64 - 1),
            "schedule": _to_callback("schedule", schedule, _to_rate_factor),
            "clip_norm": optional(real_number, "clip_norm", clip_norm),
            "accumulate": positive_count("accumulate", accumulate),
            "classes": optional(positive_count, "classes", classes),
            "lora": None if lora is None else lora._to_core(),
            "memory_budget": optional(whole_number, "memory_budget", memory_budget),
            "distributed": None if distributed is None else bool(distributed),
            "model": model,
        }
        if isinstance(opened, _core.Graph):
            self._core = _core.Trainer.from_graph(opened, options)
        else:
            self._core = _core.Trainer.from_path(opened, options)
        self._input_count = len(self.inputs)
        self._output_count = len(self.outputs)

    @property
    def inputs(self) -> list[TensorSpec]:
        return to_specs(self._core.inputs())

    @property
    def outputs(self) -> list[TensorSpec]:
        return to_specs(self._core.outputs())

    @property
    def batch_size(self) -> int:
        return self._core.batch_size()

    @property
    def class_names(self) -> list[str]:
        """In the order of the scores, if the source, a folder or a checkpoint has named them."""
        return self._core.class_names()

    @property
    def epochs_done(self) -> int:
        """With those of a checkpoint that was restored."""
        return self._core.epochs_done()

    @property
    def rank(self) -> int:
        """Its place among the ranks that train together. Only rank 0 writes files."""
        return self._core.rank()

    @property
    def ranks(self) -> int:
        """How many processes train together."""
        return self._core.ranks()

    def _to_data(self, x: Any, y: Any) -> tuple[Any, Any]:
        return to_samples(x, self._input_count), to_samples(y, self._output_count)

    def _to_data_or_source(self, x: Any, y: Any) -> Any:
        if y is None and isinstance(x, tuple) and _is_pair_of_samples(x, self._input_count):
            return self._to_data(*x)
        source = (
            to_source(x) if y is None or isinstance(x, str | os.PathLike | ImageFolder) else None
        )
        if source is not None and y is not None:
            raise InputError("a folder's own folders are the targets, so leave out y")
        if source is None and y is None:
            raise InputError("the targets y are missing; only a folder or batches bring their own")
        return self._to_data(x, y) if source is None else source

    def _to_validation(self, validation: Any) -> Any:
        if _is_pair_of_samples(validation, self._input_count):
            return self._to_data(*validation)
        if validation is None:
            return 0.0
        return to_source(validation) or real_number("validation", validation)

    def compile(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Summary:
        """Does now what the first step would; by default, at the batch size."""
        return to_summary(self._core.compile(named_shapes(shapes)))

    def step(self, x: Any, y: Any) -> float:
        """Trains on one batch, and gives the loss before that. If it raises, nothing has changed.

        `x` and `y` are each an array, or a dict or a list of them for the inputs and the outputs.
        """
        return self._core.step(*self._to_data(x, y))

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int | None = None,
        validation: Any = None,
        shuffle: bool | None = None,
        drop_last: bool = False,
        patience: int | None = None,
        progress: bool | None = None,
        prepare: Callable[[Any], Any] | None = None,
        augment: Callable[[Any], Any] | None = None,
        on_step: Callable[[float], object] | None = None,
        on_epoch: Callable[[Metrics], object] | None = None,
    ) -> dict[str, list[float]]:
        """Trains for `epochs` more. Gives each one's "loss", "val_loss" and "val_accuracy".

        `x` and `y` are as for `step`. Without `y`, `x` is a folder of images (see `ImageFolder`)
        or batches: an iterable such as a PyTorch DataLoader, or a function that gives one. A batch
        is `(x, y)`, or a dict of the inputs and "labels". Arrays and folders are shuffled unless
        `shuffle` is `False`.

        `validation` is the share to hold out, other `(x, y)`, another folder or other batches.
        After `patience` epochs that are no better, it stops and goes back to the best weights.
        `prepare` turns a batch of `x` into the model's inputs. `augment` then varies them, but not
        for validation. `on_step` and `on_epoch` stop it by returning `True`. Progress is shown on a
        terminal by default.
        """
        data = self._to_data_or_source(x, y)
        held_out = self._to_validation(validation)
        epochs = optional(positive_count, "epochs", epochs)
        _check_streams(data, held_out, epochs, shuffle)
        options = {
            "epochs": epochs,
            "validation": held_out,
            "shuffle": shuffle is None or bool(shuffle),
            "drop_last": bool(drop_last),
            "patience": optional(positive_count, "patience", patience),
            "progress": sys.stderr.isatty() if progress is None else bool(progress),
            "prepare": _to_batch_function("prepare", prepare, self._input_count),
            "augment": _to_batch_function("augment", augment, self._input_count),
            "on_step": _to_callback("on_step", on_step, _asks_to_stop),
            "on_epoch": _to_callback("on_epoch", on_epoch, _asks_to_stop),
        }
        history: dict[str, list[float]] = {"loss": []}
        for metrics in self._core.fit(data, options):
            for name, value in metrics.items():
                history.setdefault(name, []).append(value)
        return history

    def evaluate(self, x: Any, y: Any = None) -> Metrics:
        """The "loss", and with classes the "accuracy", with fixed statistics and no dropout.

        The data is as for `fit`.
        """
        return self._core.evaluate(self._to_data_or_source(x, y))

    def gradients(self, x: Any, y: Any) -> dict[str, NDArray[Any]]:
        """The trainable weights' gradients, as the next step would see them. It changes nothing."""
        return self._core.gradients(*self._to_data(x, y))

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of all weights and running statistics, by the file's names and in its layout."""
        return self._core.weights()

    def save(self, path: FilePath) -> None:
        """Writes a safetensors checkpoint, from which `restore` goes on exactly."""
        self._core.save(file_path("the checkpoint", path))

    def restore(self, path: FilePath) -> None:
        """Reads a checkpoint of the same model, trainable weights and kind of optimizer."""
        self._core.restore(file_path("the checkpoint", path))

    def export(
        self,
        path: FilePath,
        *,
        class_names: Sequence[str] | None = None,
        mean: Numbers = None,
        std: Numbers = None,
        size: ImageSize = None,
    ) -> None:
        """Writes an inference model: ONNX if the name ends in .onnx, else the source's format.

        Its metadata keeps the classes' names and the options of `ImageFolder`, for `headrace run`.
        The trainer knows them from the source or from a folder. After other data, give them here.
        """
        if isinstance(class_names, str | set):
            raise InputError("class_names must be a list, in the order of the scores")
        names = [] if class_names is None else to_names("class_names", list(class_names))
        self._core.export(file_path("the export", path), names, to_image_options(mean, std, size))

    def stats(self) -> dict[str, int]:
        """As for `Model`. The weights' bytes include the optimizer's state."""
        return self._core.stats()
