"""The one mapping between a robot's topics and a model's vectors, for bags and for live running."""

import keyword
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Any

from beamplan_ros.config.fields import Field
from beamplan_ros.config.formulas import COMBINATIONS, Formulas
from beamplan_ros.config.topics import ARRAY, TIME_FROM_START, TWISTS, Command, Input
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import CONSTANTS, Expression
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.names import listed, numbered, suggest

KEYS = {
    "inputs.*.topic": "A topic to read signals from.",
    "inputs.*.type": "Its message type.",
    "inputs.*.signals.*": "The field that this signal comes from.",
    "state": "The state's values, in order: signals, or expressions over them.",
    "command.topic": "The topic that commands go to.",
    "command.type": "Its message type.",
    "command.signals.*": "The field that this value of the action goes to.",
    "command.frame_id": "The frame in a stamped command's header.",
    "command.timeout": "Seconds after which the robot itself treats a command as zero.",
    "command.time_from_start": "Seconds in which to reach a trajectory's point. Default: one tick.",
    "action": "The action's values, in order. For an array, the controller's joint order.",
    "reward.topic": "The std_msgs/Float64 topic that rewards come from.",
    "reward.combine": "How the rewards between two ticks become one: sum, mean or last.",
    "reward.expression": "The reward, computed from a tick's signals and its action.",
    "episode_end": "An expression that is true when the task has ended.",
}
_LONGEST_DURATION = 2**31 - 1  # Seconds that a Duration message holds.
_ROOTS = {key.partition(".")[0] for key in KEYS}


def owns(key: str) -> bool:
    """Whether a dotted parameter name belongs to the mapping."""
    return key.partition(".")[0] in _ROOTS


@dataclass(frozen=True)
class Mapping:
    """By default, whole arrays on `state` and `command`, and rewards on `reward`."""

    inputs: tuple[Input, ...] = (Input(),)
    command: Command = field(default_factory=Command)
    formulas: Formulas = field(default_factory=Formulas)
    reward_topic: str | None = "reward"
    reward_combine: str = "sum"

    @staticmethod
    def from_parameters(parameters: dict[str, Any]) -> "Mapping":
        """Build it from flat dotted names. Those that it does not own are left alone."""
        keys = _Keys(parameters)
        formulas = _read_formulas(keys)
        inputs = tuple(_read_input(keys, f"inputs.{it}", formulas) for it in keys.below("inputs"))
        if formulas.reward and keys.text("reward.topic"):
            raise InputError("Give reward.topic or reward.expression, not both.")
        combine = keys.text("reward.combine", "sum")
        if combine not in COMBINATIONS:
            raise InputError(f"reward.combine is '{combine}'. {suggest(combine, COMBINATIONS)}")
        mapping = Mapping(
            inputs or (Input(may_be_infinite=formulas.may_be_infinite),),
            _read_command(keys, formulas.action, parameters.get("control_rate")),
            formulas,
            None if formulas.reward else keys.text("reward.topic", "reward") or None,
            combine,
        )
        if any(source.signals for source in inputs) or len(inputs) > 1:
            mapping._check_inputs()
            mapping.check_names(0, 0)
        return mapping

    def check_model(self, info: ModelInfo) -> None:
        """Refuse a model whose signals are not this mapping's. Unnamed ones need only fit."""
        state_dim, action_dim = len(info.state_names), len(info.action_names)
        check_signals(
            info, self.formulas.state_names(state_dim), self.formulas.action_names(action_dim)
        )
        self.check_names(state_dim, action_dim)

    def check_names(self, state_dim: int, action_dim: int) -> None:
        """Refuse a formula that reads what no topic gives. The sizes are those of whole arrays."""
        formulas = self.formulas
        measured = [name for source in self.inputs for name in source.names(state_dim)]
        both = measured + formulas.action_names(action_dim)
        _refuse_repeats(both, "Signals and actions")
        uses: list[tuple[Expression | None, list[str]]] = [
            *((expression, measured) for expression in formulas.state),
            (formulas.episode_end, measured),
            (formulas.reward, both),
        ]
        for expression, known in uses:
            for name in expression.names if expression else ():
                if name not in known:
                    raise InputError(
                        f"No topic under `inputs` gives the signal '{name}'. {suggest(name, known)}"
                    )
        if not self.inputs[0].signals and len(formulas.state) not in (0, state_dim):
            raise InputError("To use part of an array, list its elements as an input's `signals`.")

    def _check_inputs(self) -> None:
        for source in self.inputs:
            if not source.signals:
                raise InputError(f"The input {source.topic} has no `signals`. List its fields.")
        if not self.formulas.state:
            names = listed(name for source in self.inputs for name in source.signals)
            raise InputError(f"`state` is missing. List its values in order, from: {names}.")


def check_signals(info: ModelInfo, state_names: list[str], action_names: list[str]) -> None:
    """Refuse signals other than the model's, with the difference."""
    for kind, trained, given in (
        ("state", info.state_names, state_names),
        ("action", info.action_names, action_names),
    ):
        unnamed = len(trained) == len(given) and numbered(kind, len(given)) in (trained, given)
        if trained == given or unnamed:
            continue
        differences = [
            f"value {index} is {ours} in the model and {theirs} here"
            for index, (ours, theirs) in enumerate(
                zip_longest(map(repr, trained), map(repr, given), fillvalue="absent")
            )
            if ours != theirs
        ]
        raise InputError(
            f"The model was trained on another {kind}, of {len(trained)} values against "
            f"{len(given)} here: {'; '.join(differences[:5])}. Use the configuration that it was "
            "trained with, or train again."
        )


class _Keys:
    """The mapping's own parameters, handed out with their types checked."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self.values = {k: v for k, v in parameters.items() if owns(k) and v is not None}
        for key in self.values:
            alike = [known for known in KEYS if known.count(".") == key.count(".")]
            if not any(fnmatchcase(key, known) for known in alike):
                name = key.split(".")[min(1, key.count("."))]
                root = [known for known in KEYS if known.startswith(key.partition(".")[0])]
                near = [known.replace("inputs.*", f"inputs.{name}") for known in root]
                raise InputError(f"'{key}' is not a parameter. {suggest(key, near)}")

    def below(self, prefix: str) -> list[str]:
        """Sorted, because ROS does not keep a file's order."""
        keys = (key for key in self.values if key.startswith(f"{prefix}."))
        return sorted({key[len(prefix) + 1 :].partition(".")[0] for key in keys})

    def text(self, key: str, default: str | None = "") -> str:
        value = self.values.get(key, default)
        if value is None:
            raise InputError(f"{key} is missing. Add it.")
        if not isinstance(value, str):
            why = " (as ROS reads y, n, on and off)" if isinstance(value, bool) else ""
            raise InputError(f"{key} must be text, not {value!r}{why}. Put it in quotes.")
        return value.strip()

    def texts(self, key: str) -> list[str]:
        values = self.values.get(key, [])
        if not isinstance(values, list | tuple) or not all(isinstance(v, str) for v in values):
            raise InputError(f"{key} must be a list of names such as [a, b], not {values!r}.")
        return [value.strip() for value in values]

    def seconds(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is not None and not _is_positive(value):
            raise InputError(f"{key} must be a positive number of seconds, not {value!r}.")
        return value

    def message_type(self, key: str, default: str | None) -> str:
        text = self.text(key, default)
        if not (parts := re.fullmatch(r"(\w+)/(?:msg/)?(\w+)", text)):
            raise InputError(f"{key} must look like sensor_msgs/msg/JointState, not '{text}'.")
        return f"{parts[1]}/msg/{parts[2]}"

    def signals(self, prefix: str) -> dict[str, Field]:
        names = self.below(f"{prefix}.signals")
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name) or name in CONSTANTS:
                raise InputError(
                    f"'{name}' cannot be a signal's name. Use letters, digits and underscores, "
                    "and no word that expressions use."
                )
        return {name: Field(self.text(f"{prefix}.signals.{name}")) for name in names}


def _read_formulas(keys: _Keys) -> Formulas:
    reward, end = keys.text("reward.expression"), keys.text("episode_end")
    formulas = Formulas(
        tuple(map(Expression, keys.texts("state"))),
        tuple(keys.texts("action")),
        Expression(reward) if reward else None,
        Expression(end) if end else None,
    )
    _refuse_repeats(formulas.state_names(0), "The values of `state`")
    _refuse_repeats(formulas.action_names(0), "The values of `action`")
    return formulas


def _read_input(keys: _Keys, prefix: str, formulas: Formulas) -> Input:
    signals = keys.signals(prefix)
    message_type = keys.message_type(f"{prefix}.type", None if signals else ARRAY)
    topic = keys.text(f"{prefix}.topic", None)
    return Input(topic, message_type, signals, may_be_infinite=formulas.may_be_infinite)


def _read_command(keys: _Keys, action: tuple[str, ...], rate: Any) -> Command:
    message_type = keys.message_type("command.type", ARRAY)
    signals = keys.signals("command")
    if message_type == ARRAY and signals:
        raise InputError("An array takes no command.signals. List its joints' order in `action`.")
    if message_type != ARRAY and (not signals or sorted(signals) != sorted(action)):
        raise InputError(
            "`action` and command.signals must name the same values. The first has: "
            f"{listed(action)}. The second has: {listed(signals)}."
        )
    if message_type in TWISTS:
        signals = {name: Field(path.text.removeprefix("twist.")) for name, path in signals.items()}
    _refuse_repeats([path.text for path in signals.values()], "The fields of command.signals")
    for path in signals.values():
        if not path.is_settable:
            raise InputError(
                f"A command cannot set '{path.text}'. Name a plain field, or a joint as in "
                "position[elbow] or points[0].positions[elbow]."
            )
    tick = 1 / rate if _is_positive(rate) else TIME_FROM_START
    time_from_start = keys.seconds("command.time_from_start") or tick
    return Command(
        keys.text("command.topic", "command"),
        message_type,
        {name: signals[name] for name in action if signals},
        keys.text("command.frame_id"),
        keys.seconds("command.timeout"),
        min(time_from_start, _LONGEST_DURATION),
    )


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _refuse_repeats(names: list[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{what} must all differ, but these come twice: {listed(repeated)}.")
