"""Mutation fuzzing of the parsers that this project wrote. The tests run each briefly.

python benchmarks/fuzz.py {expressions,fields,model_header,mcap} [--seconds 600] [--seed 0]

A parser must return a usable result or raise InputError, within a second of CPU time.
"""

import argparse
import json
import math
import random
import signal
import struct
import sys
import time
import traceback
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from beamplan_ros.config.fields import Field
from beamplan_ros.config.indexed_names import IndexedNames
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import FUNCTIONS, Expression
from beamplan_ros.models.info import ModelInfo, read_info
from beamplan_ros.models.profile import RobotProfile

HANG_S = 1.0
STORE = get_typestore(Stores.ROS2_JAZZY)
ODD = [*"()[]{}.,:;'\"\\/*-+%<>=!~@#_ \n\t\0", "\u2212", "\xb2", "\u0663", "\ud800", "9" * 30]


def message(kind, *values):
    return STORE.types[kind.replace("/", "/msg/")](*values)


def mutated(rng, seeds, words):
    text = rng.choice(seeds)
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        stop = min(start + rng.choice([0, 0, 1, 2, 8]), len(text))
        choices = [rng.choice(words), rng.choice(ODD), "", rng.choice(seeds), text[start:stop] * 2]
        piece = rng.choice(choices) * rng.choice([1] * 30 + [2, 40, 400])
        text = text[:start] + piece[:5000] + text[stop:]
    return text


def expressions(rng, folder):
    known = ["pose.yaw", "/odom/x", "cmd[0]", "joint angle", "a/b"]
    seeds = [
        "cos(pose.yaw) * /odom/x - cmd[0]",
        "1 if -1 < a < 1 and not b > 0 else -5e3",
        "min(a, b, 0.5) + hypot(a, joint angle) ** 2 % pi",
        "clip(a, 0, 1 if b else 2)",
        "a",
    ]
    words = [*known, *FUNCTIONS, *(f"{name}(" for name in FUNCTIONS), "1j", "1e999", "None", "out="]
    words += [" if ", " else ", " or ", " is ", " in ", "lambda:", "True", "f'{a}'", ", a", "**"]

    def check(text):
        expression = Expression(text, known=known if len(text) % 2 else ())
        columns = {name: np.array([0.5, -2, math.inf]) for name in expression.names}
        try:
            whole = np.broadcast_to(expression(columns), 3)
            first = float(expression(dict.fromkeys(expression.names, 0.5)))
        except InputError as error:
            raise AssertionError("It was accepted, and then refused.") from error
        assert whole.dtype.kind == "f"
        assert math.isnan(first) == math.isnan(whole[0])
        assert all(column.tolist() == [0.5, -2, math.inf] for column in columns.values())

    return lambda: mutated(rng, seeds, words), check


def fields(rng, folder):
    rotation = message("geometry_msgs/Quaternion", 0.0, 0.0, 0.6, 0.8)
    header = message("std_msgs/Header", message("builtin_interfaces/Time", 1, 0), "odom")
    pose = message("geometry_msgs/Transform", message("geometry_msgs/Vector3", 1, 2, 3), rotation)
    frame = message("geometry_msgs/TransformStamped", header, "base", pose)
    arrays = [np.array([1.0, math.inf])] * 4
    duration = message("builtin_interfaces/Duration", 1, 0)
    point = message("trajectory_msgs/JointTrajectoryPoint", *arrays, duration)
    messages = [
        message("sensor_msgs/JointState", header, ["hip", "knee"], *arrays[:3]),
        message("tf2_msgs/TFMessage", [frame]),
        message("trajectory_msgs/JointTrajectory", header, ["hip", "knee"], [point]),
    ]
    seeds = [
        "position[hip]",
        "name[0]",
        "header.stamp.sec",
        "yaw(transforms[base].transform.rotation)",
        "transforms[-1].transform.translation.x",
        "points[0].positions['knee']",
    ]
    words = ["[0]", "[hip]", "[-9]", ".x", ".real", ".T", ".shape", ".flat", ".data", ".frame_id"]
    words += ["roll(", "pitch(", "header", "joint_names", ".time_from_start", ".dtype", ".flags"]

    def check(text):
        field = Field(text)
        assert field.is_settable in (True, False)
        for each in messages:
            with suppress(InputError):
                value = field.read(each, indexed=IndexedNames())
                assert value is None or math.isfinite(value)

    return lambda: mutated(rng, seeds, words), check


def model_header(rng, folder):
    profile = RobotProfile([True], [[1.0], [0.0]], [0.1], [0.1], [True], 4, False, 0.1, 0.3)
    signals = ["a"], ["u"], [0.0], [1.0], [-1.0], [1.0]
    info = ModelInfo("compact", {"width": 8}, *signals, 0.1, True, 0.99, 100, 5, {}, profile)
    ((key, text),) = info.to_header().items()
    values = ["null", "true", "-1", "0", "1e999", "NaN", '"a"', "[]", "{}", "[[1]]", '{"a": "b"}']
    values += ['["a"]', "[null]", "0.5", "9" * 400]

    def make():
        inner = mutated(rng, [text], values)
        if rng.random() < 0.6:  # Still JSON, so that the checks behind the parser are reached.
            facts = json.loads(text)
            part = rng.choice([facts, facts, facts["profile"], facts["architecture"]])
            for name in rng.choices(sorted(part), k=rng.randint(1, 2)):
                part[name] = json.loads(rng.choice(values))
            inner = json.dumps(facts)
        outer = json.dumps({"__metadata__": {key: inner}})
        if rng.random() < 0.1:
            outer = mutated(rng, [outer], values)
        raw = outer.encode(errors="replace")
        return struct.pack("<Q", len(raw) if rng.random() < 0.97 else rng.getrandbits(40)) + raw

    def check(raw):
        (folder / "model").write_bytes(raw)
        found = read_info(folder / "model")
        assert found.layout.state_dim > 0
        assert found.command_kinds
        assert found.to_header()

    return make, check


def mcap(rng, folder):
    layout = message("std_msgs/MultiArrayLayout", [], 0)
    with Writer(folder / "bag", version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        for topic in ("/state", "/command"):
            kind = "std_msgs/msg/Float64MultiArray"
            connection = writer.add_connection(topic, kind, typestore=STORE)
            for step in range(20):
                raw = STORE.serialize_cdr(STORE.types[kind](layout, np.full(2, 0.5 * step)), kind)
                writer.write(connection, step * 10**8, raw)
    content = (folder / "bag/bag.mcap").read_bytes()

    def make():
        raw = bytearray(content[: rng.choice([len(content), rng.randrange(1, len(content))])])
        for _ in range(rng.randint(0, 4)):
            raw[rng.randrange(len(raw))] = rng.choice([0, 1, 5, 6, 255, rng.randrange(256)])
        return bytes(raw)

    def check(raw):
        (folder / "log.mcap").write_bytes(raw)
        episodes = read_logs([folder / "log.mcap"]).episodes
        assert all(np.isfinite(episode.states).all() for episode in episodes)

    return make, check


TARGETS = {target.__name__: target for target in (expressions, fields, model_header, mcap)}


class Hang(BaseException):
    """Not an Exception, so that no parser catches it."""


def outcomes(target, seed):
    """Yield each input with "accepted", "refused", or the exception that is a fault."""

    def on_timer(*_):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, on_timer)
    try:
        with TemporaryDirectory() as folder:
            make, check = TARGETS[target](random.Random(seed), Path(folder))
            while True:
                given, outcome = make(), "accepted"
                signal.setitimer(signal.ITIMER_VIRTUAL, HANG_S)
                try:
                    check(given)
                except InputError:
                    outcome = "refused"
                except (Exception, Hang) as error:
                    outcome = error
                finally:
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                yield given, outcome
    finally:
        signal.signal(signal.SIGVTALRM, before)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    end = time.process_time() + arguments.seconds
    counts, places = dict.fromkeys(["accepted", "refused", "faults"], 0), set()
    results = outcomes(arguments.target, arguments.seed)
    while time.process_time() < end:
        for given, outcome in islice(results, 20):
            counts[outcome if isinstance(outcome, str) else "faults"] += 1
            if not isinstance(outcome, str):
                frame = traceback.extract_tb(outcome.__traceback__)[-1]
                if (place := (type(outcome), frame.filename, frame.lineno)) not in places:
                    places.add(place)
                    print(f"{outcome!r:.200} at {frame}: {given!r:.1200}", flush=True)
    print(f"{arguments.target}: {counts}, in {time.process_time():.0f} s of CPU time")
    return bool(places)


if __name__ == "__main__":
    sys.exit(main())
