"""What the node and the search's process tell each other, as lines of JSON."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from beamplan_ros.search.plan import Limits, Plan, Situation
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens.window import Transition

if TYPE_CHECKING:
    from beamplan_ros.models.model import Model
    from beamplan_ros.search.search import Search


@dataclass(frozen=True)
class Job:
    """All that it takes to build a search. Only `settings` changes in a running process."""

    model: str
    device: str
    seed: int
    limits: Limits  # With lists for arrays.
    settings: SearchSettings

    def search(self, model: "Model") -> "Search":
        from beamplan_ros.search.search import Search  # The node itself never loads torch.

        return Search(model, self.settings, self.device, self.seed, self.limits)


class Answer(NamedTuple):
    """The end of one search."""

    commands: np.ndarray  # [horizon * stride, M]
    plan_ms: float
    details: dict[str, Any] | None  # `states` and `beam_states` as lists, if they were asked for.
    stride: int = 1
    reached: bool = False

    @property
    def actions(self) -> np.ndarray:
        """The first command of each planned step [horizon, M]."""
        return self.commands[:: self.stride]


def encode(kind: str, **content: Any) -> bytes:
    return json.dumps({"kind": kind, **content}, default=np.ndarray.tolist).encode() + b"\n"


def encode_job(job: Job) -> bytes:
    return encode("job", job=asdict(job))


def decode_job(message: dict[str, Any]) -> Job:
    job = message["job"]
    return Job(
        **{**job, "limits": Limits(*job["limits"]), "settings": SearchSettings(**job["settings"])}
    )


def encode_situation(situation: Situation, *, details: bool, surprise: bool) -> bytes:
    return encode("situation", **vars(situation), details=details, surprise=surprise)


def decode_situation(message: dict[str, Any]) -> Situation:
    return Situation(
        np.array(message["state"]),
        [Transition(np.array(s), np.array(a), reward) for s, a, reward in message["history"]],
        [np.array(action) for action in message["committed"]],
        message["goal"],
        message["last_command"] and np.array(message["last_command"]),
        message["max_change"] and np.array(message["max_change"]),
        [np.array(action) for action in message["last_plan"]],
    )


def encode_answer(plan: Plan, plan_ms: float, *, details: bool) -> bytes:
    extra = {"states": plan.states, "beam_states": plan.beam_states} if details else None
    return encode("answer", answer=Answer(plan.commands, plan_ms, extra, plan.stride, plan.reached))


def decode_answer(message: dict[str, Any]) -> Answer:
    commands, *others = message["answer"]
    return Answer(np.array(commands), *others)
