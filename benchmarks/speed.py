"""Plan times through `Planner`, at the full settings and on one core. Run it on a quiet machine.

python benchmarks/speed.py turns CHECKOUT   # In turns with another checkout of this project.
python benchmarks/speed.py cores            # `gpt` on one core and on two.
python benchmarks/speed.py scene            # With a scan's points, and with a map.
python benchmarks/speed.py drive [CHECKOUT] # By laser, in turns with the other checkout's `scene`.
python benchmarks/speed.py memory           # Along a kilometre of corridor.
python benchmarks/speed.py adapt            # What learning while it runs adds to a plan.
python benchmarks/speed.py panda [MODEL]    # A tip goal. It fails if p99 is over a 50 ms tick.
python benchmarks/speed.py busy             # Beside one busy process.
python benchmarks/speed.py multiplies       # Needs: pip install pytorch-mppi
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import torch

from beamplan_ros import Planner, SearchSettings  # What older checkouts lack is imported later.
from beamplan_ros.models.checkpoint import load_model, save_model
from beamplan_ros.models.synthetic import random_model

ROOT = Path(__file__).parent.parent
TURNS, TURN_SECONDS = 25, 0.1


def times_ms(work, seconds=3.0, clock=time.perf_counter):
    found, stop = [], time.monotonic() + seconds
    while not found or time.monotonic() < stop:
        began = clock()
        work()
        found.append(1e3 * (clock() - began))
    return found


def stepping(model, objective, precision="fp32"):
    """Return a function that plans, along the model's own predictions, with a full window."""
    planner = Planner.load(model, SearchSettings(objective=objective, precision=precision))
    info = load_model(model).info
    states = [np.add(info.state_min, info.state_max) / 2]

    def step():
        states.append(planner.step(states[-1], 0.0).states[1].clip(info.state_min, info.state_max))

    for _ in range(4):
        step()
    return step


def one(model, *settings):
    """Time a turn for each line that comes in.

    Each checkout makes its own untrained `gpt`, since it may not read another's files.
    """
    with tempfile.TemporaryDirectory() as folder:
        if model == "gpt":
            save_model(random_model("gpt", 11, 3), model := Path(folder) / "gpt.safetensors")
        step = stepping(model, *settings)
    print(flush=True)
    for _ in sys.stdin:
        print(np.median(times_ms(step, TURN_SECONDS)), flush=True)


def in_turns(model, objective, *variants):
    """Return each variant's median time. A variant is a checkout, its threads and its precision.

    Turns are short, since a shared machine's speed changes within seconds.
    """
    with ExitStack() as stack:
        planners = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, "one", model, objective, precision],
                    env={**os.environ, "PYTHONPATH": checkout, "OMP_NUM_THREADS": str(threads)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for checkout, threads, precision in variants
        ]
        for planner in planners:
            planner.stdout.readline()
        return np.median([[*map(take_turn, planners)] for _ in range(TURNS)], axis=0)


def take_turn(planner):
    print(file=planner.stdin, flush=True)
    return float(planner.stdout.readline())


def turns(other):
    from beamplan_ros.search.backends.library import instruction_sets

    variants = (other, 1, "fp32"), (ROOT, 1, "fp32")
    for work in ("hopper", "reward"), ("pendulum", "likelihood"):
        theirs, ours = in_turns(*work, *variants)
        print(f"{', '.join(work)}: {ours:.2f} ms against {theirs:.2f}, {theirs / ours:.2f} times")
    in_bf16 = [(ROOT, 1, "bf16")] if instruction_sets("bf16") else []  # Or it takes many minutes.
    theirs, *both = in_turns("gpt", "reward", *variants, *in_bf16)
    for precision, ours in zip(("fp32", "bf16"), both, strict=False):
        print(f"gpt, {precision}: {ours:.0f} ms against {theirs:.0f}, {theirs / ours:.2f} times")


def cores():
    for work in ("pendulum-gpt", "likelihood"), ("gpt", "reward"):
        single, both = in_turns(*work, (ROOT, 1, "fp32"), (ROOT, 2, "fp32"))
        print(f"{', '.join(work)}: {single:.0f} ms on one, {both:.0f} on two, {single / both:.2f}")


def busy():
    for model in ("hopper", "gpt"):
        (alone,) = in_turns(model, "reward", (ROOT, 1, "fp32"))
        neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        try:
            (beside,) = in_turns(model, "reward", (ROOT, os.cpu_count(), "fp32"))
        finally:
            neighbour.kill()
            neighbour.wait()
        print(f"{model}: {alone:.1f} ms alone, {beside:.1f} ms beside it")


def scene():
    from nav_msgs.msg import OccupancyGrid

    from beamplan_ros.control.occupancy import OccupancyMap
    from beamplan_ros.sim.base import Navigation

    room, random = Navigation(), np.random.default_rng(0)
    state, _ = room.reset(seed=0)
    planner = Planner.from_config(ROOT / "config/navigation.yaml")
    scan = points_of(room, state)
    grid = OccupancyGrid()
    grid.info.width, grid.info.height, grid.info.resolution = 400, 400, 0.05
    grid.info.origin.position.x = grid.info.origin.position.y = corner = -10.0
    blocks = random.random((50, 50)) < 0.2
    blocks[23:27, 19:24] = False  # Round the robot.
    grid.data = (100 * blocks.repeat(8, axis=0).repeat(8, axis=1)).ravel().tolist()

    def map_outline():
        outline, _ = OccupancyMap(grid).outline(state[:2] - corner, unknown_is_free=False)
        return outline + corner

    for name, points in (
        ("a scan of 360 points", lambda: scan),
        ("a new 400 x 400 map", map_outline),
    ):
        given = {"state": state, "goal": [1.5, 0, *[None] * 6]}
        found = times_ms(lambda: planner.step(**given, obstacles=points()))  # noqa: B023
        print(f"{name}: p50 {np.median(found):.1f} ms, p99 {np.percentile(found, 99):.1f} ms")


def laser(pose, ranges):
    from beamplan_ros import Scan
    from beamplan_ros.sim.base import Navigation

    origin = pose[:2] + Navigation.laser_mount[0] * np.array([np.cos(pose[2]), np.sin(pose[2])])
    angles = pose[2] + np.radians(np.arange(360))
    return Scan(origin, angles, ranges, *Navigation.laser_range[::-1])


def standing(checkout):
    """`scene`'s first plan in another checkout, ten times for each line that comes in."""
    state, points = json.loads(input())
    planner = Planner.from_config(Path(checkout, "config/navigation.yaml"))
    step = partial(planner.step, state, goal=[1.5, 0, *[None] * 6], obstacles=np.array(points))
    for _ in sys.stdin:
        print([1e3 * timeit(step, "gc.enable()", number=1) for _ in range(10)], flush=True)


def points_of(room, state):
    angles = np.radians(np.arange(360))
    return room.ranges().clip(0, 3.5)[:, None] * np.c_[np.cos(angles), np.sin(angles)] + state[:2]


def drive(other=ROOT):
    from beamplan_ros.sim.base import Navigation

    state, _ = (room := Navigation()).reset(seed=0)
    beside = subprocess.Popen(
        [sys.executable, __file__, "standing", other],
        env={**os.environ, "PYTHONPATH": other},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(json.dumps([state.tolist(), points_of(room, state).tolist()]), file=beside.stdin)
    for name, ticks in ("in the same scene", 300), ("driving", 1000):
        planner, found, theirs = Planner.from_config(ROOT / "config/navigation.yaml"), [], []
        for tick in range(ticks):
            if tick % 10 == 0:
                print(file=beside.stdin, flush=True)
                theirs += json.loads(beside.stdout.readline())
            goal = [*(room.goal[:2] if name == "driving" else (1.5, 0)), *[None] * 6]
            scan, began = laser(room.pose, room.ranges()), time.perf_counter()
            plan = planner.step(state, goal=goal, scan=scan)
            found.append(1e3 * (time.perf_counter() - began))
            if name == "driving":
                state, *_ = room.step(plan.action)
            if plan.reached:
                room.reset(seed=tick)
        (p50, p99), usual = np.percentile(found, [50, 99]), np.median(theirs)
        print(f"{name}: p50 {p50:.1f} ms, p99 {p99:.1f} ms; {p50 / usual:.2f} times {usual:.1f} ms")
    beside.communicate()


def memory():
    planner = Planner.load("turtlebot", SearchSettings(16, footprint=0.105))
    corridor = 1 / np.abs(np.sin(np.radians(np.arange(360)))).clip(min=0.01)
    tracemalloc.start()
    for tick in range(2001):
        pose = np.array([tick / 2, 0, 0])
        state = [pose[0], 0, 1, 0, 0, 0, 0, 0]
        planner.step(state, goal=[2000, 0, *[None] * 6], scan=laser(pose, corridor))
        if tick in (200, 2000):
            size = tracemalloc.get_traced_memory()[0] / 2**20
            print(f"after {pose[0]:.0f} m of a corridor: {size:.2f} MiB of arrays and objects")


def adapt():
    """A changed base, planned for in turns with and without the correction."""
    from beamplan_ros.sim.base import Base

    planners = [Planner.load("turtlebot", SearchSettings(adapt=it)) for it in (False, True)]
    base, found = Base(lag=0.5, weak_wheel=0.3), [[], []]
    state, _ = base.reset(seed=0)
    given = {"goal": [0.0, 0.0, *[None] * 6]}
    for tick in range(2000):
        if tick % 50 == 0:
            given["goal"][:2] = base.pose[:2] + 3 * np.array([np.cos(tick), np.sin(tick)])
        for index in (0, 1) if tick % 2 else (1, 0):
            began = time.perf_counter()
            action = planners[index].step(state, **given).action
            found[index].append(1e3 * (time.perf_counter() - began))
        given["applied_action"] = action
        state, *_ = base.step(action)
    frozen, adapting = np.median(found, axis=1)
    print(f"{adapting:.2f} ms against {frozen:.2f} ms: {adapting / frozen - 1:+.1%}")


def panda(model=None):
    """Seven joints, their speeds and the tip. Without a model, an untrained one of that shape."""
    with tempfile.TemporaryDirectory() as folder:
        if model is None:
            shape = {"relative": range(7), "dependents": range(14, 17), "dynamics_width": 64}
            untrained = random_model("compact", 17, 7, has_reward=False, **shape)
            untrained.update_profile(stride=2, sources=[*range(7)], has_ends=False)
            save_model(untrained, model := Path(folder) / "panda.safetensors")
        info, slowest = load_model(model).info, 0.0
        state = np.add(info.state_min, info.state_max) / 2
        cloud = state[-3:] + np.random.default_rng(0).uniform(0.2, 1, (5000, 3))
        clear = f"clearance({', '.join(info.state_names[-3:])}) > 0.05"
        for name, constraints, given in (
            ("a tip goal", (), {}),
            ("and a cloud of 5,000 points", (clear,), {"obstacles": cloud}),
        ):
            planner = Planner.load(model, SearchSettings(objective="goal", constraints=constraints))
            given["goal"] = [*[None] * 14, *(state[-3:] + 0.1)]
            found = times_ms(partial(planner.step, state, **given), clock=time.process_time)
            print(f"{name}: p50 {np.median(found):.1f} ms, p99 {np.percentile(found, 99):.1f} ms")
            slowest = max(slowest, np.percentile(found, 99))
    if slowest > 50:
        sys.exit("A plan does not fit a tick of 50 ms.")


@torch.no_grad()
def multiplies():
    """The shipped hopper's, against torch's matrix product, and against pytorch-mppi."""
    from pytorch_mppi import MPPI

    from beamplan_ros.search.benchmark import matmul_gflops

    model, settings = load_model("hopper"), SearchSettings(objective="reward")
    rows, beams, steps = settings.rows, settings.beam_width, settings.horizon

    def flop(*networks):
        layers = (it for net in networks for it in net.modules() if isinstance(it, torch.nn.Linear))
        return 2 * sum(it.weight.numel() for it in layers)

    # The policy and the dynamics run once a beam, and the reward and value head once a proposal.
    once_a_beam = flop(model.policy.net, model.policy.normal_head, model.dynamics.net)
    gflop = ((steps - 1) * beams * once_a_beam + steps * rows * flop(model.outcome.net)) / 1e9
    rate = matmul_gflops(torch.device("cpu"), 2)
    optimizer = MPPI(
        lambda windows, commands: next_windows(model, windows, commands),
        lambda windows, commands: -model.outcome(windows, commands)[:, 0],
        nx=model.window.size,
        noise_sigma=torch.eye(model.layout.action_dim),
        num_samples=rows,
        horizon=steps,
    )
    works = stepping("hopper", "reward"), lambda: optimizer.command(torch.zeros(model.window.size))
    found = [[np.median(times_ms(it, TURN_SECONDS)) for it in works] for _ in range(TURNS)]
    ms, theirs = np.median(found, axis=0)
    print(f"{gflop:.2f} GFLOP in {ms:.2f} ms: {gflop / ms / rate * 1e3:.0%} of {rate:.0f} GFLOP/s")
    print(
        f"pytorch-mppi, {rows} samples of {steps} steps: {theirs:.1f} ms, {theirs / ms:.2f} times"
    )


def next_windows(model, windows, commands):
    """A `compact` model's dynamics, as another optimiser takes them."""
    changes = model.dynamics(windows, commands)
    return model.window.slide(windows, commands, changes, model.info.context_size)


def main():
    works = one, turns, cores, busy, scene, standing, drive, memory, adapt, panda, multiplies
    by_name = {it.__name__: it for it in works}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=by_name)
    parser.add_argument("arguments", nargs="*")
    given = parser.parse_args()
    if given.what != "one":  # Its caller chooses the threads.
        torch.set_num_threads(1)
    by_name[given.what](*given.arguments)


if __name__ == "__main__":
    main()
