"""What a parent and a worker say to each other. The parent asks, and waits for the reply."""

from typing import NamedTuple, Protocol

from headrace import _core
from headrace._flow.workers.pickling import Frame
from headrace.errors import Error

POLL_SECONDS = 0.05
"""How often a wait for a worker looks whether its flow was cancelled."""


class Setup(NamedTuple):
    """The first question. Its reply has an answer only if it failed."""

    version: str
    node: Frame
    """The point and its options."""
    inputs: int
    queue_depth: int
    cache_dir: str
    key: str
    linger: float
    """How long finished answers wait for the rest of their transfer."""
    recording: "_core.Recording"


class Work(NamedTuple):
    """Without requests, it asks for more answers."""

    requests: list[tuple[int, Frame]]
    recording: "_core.Recording"
    is_abandoned: bool
    """Nobody wants the remaining answers, so a generator is to stop."""


class Reply(NamedTuple):
    answers: list[tuple[bool, str, Frame]]
    """Whether it is a part, the node that failed if any, and its contents."""
    report: bytes
    arrived: int
    answered: int


class WorkerDiedError(Error):
    """Its text ends the sentence "The worker ..."."""


class Connection(Protocol):
    """To one worker. Its waits end with an `Error` if the flow is cancelled."""

    def ask(self, question: Setup | Work) -> Reply:
        """Raises `WorkerDiedError`."""

    def has_died(self) -> bool:
        """As far as can be told at once."""

    def close(self, grace: float) -> None:
        """Gives it so many seconds to tear down its objects, and then ends it."""
