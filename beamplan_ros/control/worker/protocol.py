"""What the node and the search's process tell each other, as lines of JSON."""

import json
from base64 import b64decode, b64encode
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.search.costs.scene import Scene
from beamplan_ros.search.plan import Limits, Plan, Situation
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens import Transition


@dataclass(frozen=True)
class Job:
    """All that it takes to build a search, but the model file."""

    names: list[list[str]]  # Of the state and of the action, for the expressions.
    device: str
    seed: int
    limits: Limits  # With lists for arrays.
    settings: SearchSettings


class Answer(NamedTuple):
    """The end of one search."""

    commands: np.ndarray  # [horizon * stride, M]
    plan_ms: float
    details: dict[str, Any] | None  # `states` and `beam_states`, if they were asked for.
    stride: int = 1
    reached: bool = False
    feasible: bool = True

    @property
    def actions(self) -> np.ndarray:
        """The first command of each planned step [horizon, M]."""
        return self.commands[:: self.stride]


def encode(kind: str, **content: Any) -> bytes:
    return json.dumps({"kind": kind, **content}, default=_pack).encode() + b"\n"


def decode(line: bytes) -> dict[str, Any]:
    return json.loads(line, object_hook=_unpack)


def _pack(array: np.ndarray) -> dict[str, Any]:
    """As text, the thousand numbers of a scan would take a millisecond each way."""
    return {"array of": array.shape, "bytes": b64encode(array.astype(float).tobytes()).decode()}


def _unpack(value: dict[str, Any]) -> Any:
    if "array of" not in value:
        return value
    return np.frombuffer(bytearray(b64decode(value["bytes"]))).reshape(value["array of"])


def encode_job(job: Job, **others: Any) -> bytes:
    return encode("job", job=asdict(job), **others)


def decode_job(message: dict[str, Any]) -> Job:
    job = message["job"]
    return Job(
        **job | {"limits": Limits(*job["limits"]), "settings": SearchSettings(**job["settings"])}
    )


def encode_situation(situation: Situation, **others: Any) -> bytes:
    return encode("situation", situation=vars(situation), **others)


def decode_situation(message: dict[str, Any]) -> Situation:
    parts = message["situation"]
    history = [Transition(*transition) for transition in parts["history"]]
    return Situation(**parts | {"history": history, "scene": Scene(*parts["scene"])})


def encode_answer(plan: Plan, plan_ms: float, *, details: bool) -> bytes:
    extra = {"states": plan.states, "beam_states": plan.beam_states} if details else None
    answer = Answer(plan.commands, plan_ms, extra, plan.stride, plan.reached, plan.feasible)
    return encode("answer", answer=answer)


def decode_answer(message: dict[str, Any]) -> Answer:
    return Answer(*message["answer"])
