"""How a trainer changes its weights. The optimizers have PyTorch's formulas and defaults."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from headrace import _core
from headrace._base.checks import positive_count, real_number, whole_number
from headrace.errors import InputError


def to_names(role: str, names: Any) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple | set) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(f"{role} is {names!r}, but must be a list of names")
    return listed


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, with PyTorch's formulas and defaults."""

    lr: float = 1e-3
    momentum: float = 0
    weight_decay: float = 0

    def _to_core(self) -> _core.SGD:
        return _core.SGD(
            real_number("lr", self.lr),
            real_number("momentum", self.momentum),
            real_number("weight_decay", self.weight_decay),
        )


@dataclass(frozen=True)
class Adam:
    """The default optimizer, with PyTorch's formulas and defaults."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0

    def _to_core(self) -> _core.Adam:
        if not isinstance(self.betas, Sequence) or len(self.betas) != 2:
            raise InputError(f"betas is {self.betas!r}, but must be two numbers")
        core_class = _core.AdamW if isinstance(self, AdamW) else _core.Adam
        return core_class(
            real_number("lr", self.lr),
            [real_number("a beta", beta) for beta in self.betas],
            real_number("eps", self.eps),
            real_number("weight_decay", self.weight_decay),
        )


@dataclass(frozen=True)
class AdamW(Adam):
    """Its decay shrinks the weights, instead of adding to their gradients."""

    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Schedule:
    """A factor on the learning rate, which rises to 1 over the first `warmup` updates.

    The kinds "linear" and "cosine" then bring it to `final` after `steps` updates in all. "step"
    multiplies it by `final` after every `steps`, and "constant" only warms up.
    """

    kind: str = "constant"
    steps: int = 0
    _: KW_ONLY
    warmup: int = 0
    final: float = 0

    def __post_init__(self) -> None:
        self(0)  # This checks the fields.

    def __call__(self, step: int) -> float:
        return _core.schedule_factor(
            str(self.kind),
            whole_number("steps", self.steps),
            whole_number("warmup", self.warmup),
            real_number("final", self.final),
            whole_number("step", step, 0),
        )


@dataclass(frozen=True)
class LoRA:
    """Trains two thin matrices beside each of the chosen products' weights, which stay frozen.

    `targets` are names of nodes or weights, with `*` patterns. The change is scaled by
    `alpha / rank`, which is 1 by default.
    """

    targets: str | Sequence[str] = "*"
    rank: int = 8
    alpha: float | None = None

    def _to_core(self) -> _core.LoRA:
        rank = positive_count("LoRA's rank", self.rank)
        alpha = real_number("LoRA's alpha", rank if self.alpha is None else self.alpha)
        return _core.LoRA(to_names("LoRA's targets", self.targets), rank, alpha)
