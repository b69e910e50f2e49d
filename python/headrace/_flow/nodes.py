"""Wiring a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol

from headrace import _core
from headrace._base.checks import optional, positive_count, real_number, whole_number
from headrace._engine.model import Model, ModelSource
from headrace._flow.functions import FunctionPp
from headrace._language.model import LanguageModel
from headrace._train.trainer import Trainer
from headrace.errors import InputError, ModelError

MOST_REPLICAS = 1024
PLACES = ("thread", "process", "ray")


def _check_fields(options: object, **checks: Callable[[str, Any], Any]) -> None:
    """Replaces each field that is not `None` by its checked form."""
    for name, check in checks.items():
        value = getattr(options, name)
        if value is not None:
            object.__setattr__(options, name, check(f"{type(options).__name__}'s {name}", value))


@dataclass(frozen=True)
class Batch:
    """Invisible batching: waiting messages are joined along axis 0, run once and split again.

    With `pad`, messages of similar size are padded to one shape. Without, unequal shapes run apart.
    """

    max_size: int
    _: KW_ONLY
    timeout_ms: float = 0
    pad: float | None = None

    def __post_init__(self) -> None:
        positive_count("Batch's max_size", self.max_size)
        real_number("Batch's timeout_ms", self.timeout_ms)
        _check_fields(self, max_size=positive_count, timeout_ms=real_number, pad=real_number)


@dataclass(frozen=True)
class CountBatch:
    """A window of `size` messages, stacked on a new first axis. `pad` adds zeros if short."""

    size: int
    _: KW_ONLY
    stride: int | None = None
    timeout_ms: float | None = None
    pad: bool = False

    def __post_init__(self) -> None:
        positive_count("CountBatch's size", self.size)
        _check_fields(self, size=positive_count, stride=positive_count, timeout_ms=real_number)
        object.__setattr__(self, "pad", bool(self.pad))


@dataclass(frozen=True)
class TimeBatch:
    """A window that closes once its time stamps cover `span`, or without one, only at a mark."""

    span: int | None
    _: KW_ONLY
    axis: int | None = None

    def __post_init__(self) -> None:
        _check_fields(self, span=whole_number, axis=whole_number)


Window = CountBatch | TimeBatch | None


class GraphPp:
    """A model as a process point. Its inputs and outputs are the node's, in order."""

    def __init__(self, source: Model | ModelSource, **model_options: Any) -> None:
        if isinstance(source, Model) and model_options:
            raise InputError("this Model is already built; give it the options when you build it")
        self.model = source if isinstance(source, Model) else Model(source, **model_options)


class FlowOperator:
    """Something that a node can read: a `FlowData`, a `FlowNode`, or one output of a node."""

    def __init__(self, core: _core.FlowOperator) -> None:
        self._core = core
        # The core refers to the functions upstream. Python's collector learns of that through their
        # anchors, which this list leads to.
        self._held: list[object] = []


def flattened(operators: Iterable[Any]) -> list[FlowOperator]:
    """Without the tuples that nodes with several outputs give."""
    flat = []
    for operator in operators:
        if isinstance(operator, tuple | list):
            flat += flattened(operator)
        elif isinstance(operator, FlowOperator):
            flat.append(operator)
        else:
            found = type(operator).__name__
            raise ModelError(f"only a FlowData or a node's output can be wired, not this {found}")
    return flat


class NestedFlow(Protocol):
    """What a node needs of a `FlowGraph`."""

    _core: _core.FlowGraph
    _outputs: list[FlowOperator]


ProcessPoint = (
    FunctionPp | GraphPp | Model | LanguageModel | Trainer | NestedFlow | Callable[..., Any]
)


class FlowData(FlowOperator):
    """An input of a flow."""

    _core: _core.FlowData

    def __init__(self, name: str = "") -> None:
        super().__init__(_core.FlowData(str(name)))


class FlowNode(FlowOperator):
    """A process point and how it is run. Calling it with its inputs wires it.

    A list of windows gives each input its own, for inputs that come from independent ports.
    `place` runs the replicas in worker processes, or on a Ray cluster with `resources` each. A
    message whose worker dies is tried again `retries` times, which is 2 by default.
    """

    _core: _core.FlowNode

    def __init__(
        self,
        pp: ProcessPoint,
        *,
        name: str | None = None,
        outputs: int | None = None,
        batch: Batch | None = None,
        window: Window | Sequence[Window] = None,
        gather: bool = False,
        replicas: int = 1,
        queue_depth: int | None = None,
        overflow: Literal["block", "drop_oldest"] = "block",
        place: Literal["thread", "process", "ray"] = "thread",
        retries: int | None = None,
        resources: Mapping[str, float] | None = None,
    ) -> None:
        windows = list(window) if isinstance(window, Sequence) else []
        window = None if isinstance(window, Sequence) else window
        if not all(isinstance(each, Window) for each in [window, *windows]):
            raise InputError("window takes a CountBatch or a TimeBatch; a Batch goes in batch=")
        if not isinstance(batch, Batch | None):
            raise InputError(
                "batch takes a Batch, such as hr.Batch(4); a CountBatch or a TimeBatch is a window"
            )
        if overflow not in ("block", "drop_oldest"):
            raise InputError(f'overflow is {overflow!r}; use "block" or "drop_oldest"')
        if place not in PLACES:
            raise InputError(f'place is {place!r}; use "thread", "process" or "ray"')
        if not isinstance(resources, Mapping | None):
            raise InputError(f'resources is {resources!r}, but must be a dict such as {{"CPU": 2}}')
        options = {
            "name": str(name or ""),
            "outputs": optional(positive_count, "outputs", outputs),
            "batch": batch,
            "window": window,
            "input_windows": windows,
            "gather": bool(gather),
            "replicas": whole_number("replicas", replicas, 1, MOST_REPLICAS),
            "queue_depth": optional(positive_count, "queue_depth", queue_depth),
            "drops": overflow == "drop_oldest",
            "place": PLACES.index(place),
            "retries": None if retries is None else whole_number("retries", retries, 0, 2**30),
            "resources": {
                str(name): real_number(f"the resource {name!r}", amount)
                for name, amount in (resources or {}).items()
            },
        }
        core, function = _make_node(pp, options)
        super().__init__(core)
        self._held.append(function)

    def __call__(self, *inputs: FlowOperator | Sequence[FlowOperator]) -> Any:
        """Gives the node's output, or a tuple of them if there are several."""
        sources = flattened(inputs)
        wired = self._core.wire([source._core for source in sources])
        self._held += sources
        outputs = tuple(FlowOperator(wired.output(i)) for i in range(wired.size()))
        for output in outputs:
            output._held.append(self)
        return outputs if len(outputs) > 1 else outputs[0]


def _generator_of(model: LanguageModel) -> Callable[[Any], Iterator[str]]:
    def generate(prompt: Any) -> Iterator[str]:
        yield from model.generate(prompt)

    return generate


def _make_node(pp: Any, options: dict[str, Any]) -> tuple[_core.FlowNode, object]:
    """The node, and what holds the anchors of its functions."""
    if isinstance(pp, GraphPp):
        pp = pp.model
    if isinstance(pp, Model):
        return _core.FlowNode.of_model(pp._core, options), None
    if isinstance(pp, LanguageModel):
        pp = _generator_of(pp)
    if isinstance(pp, Trainer):
        return _core.FlowNode.of_function(pp._core.as_function(), options), None
    if isinstance(getattr(pp, "_core", None), _core.FlowGraph):
        return _core.FlowNode.of_flow(pp._core, options), pp._outputs
    function = pp if isinstance(pp, FunctionPp) else FunctionPp(pp)
    return _core.FlowNode.of_function(function._core, options), function
