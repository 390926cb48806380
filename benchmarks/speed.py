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
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch

from beamplan_ros import Planner, Scan, SearchSettings
from beamplan_ros.models.checkpoint import load_model, save_model
from beamplan_ros.models.synthetic import random_model

ROOT = Path(__file__).parent.parent
TURNS = 3


def times_ms(work, seconds=3.0, clock=time.perf_counter):
    found, stop = [], time.monotonic() + seconds
    while len(found) < 2 or time.monotonic() < stop:
        began = clock()
        work()
        found.append(1e3 * (clock() - began))
    return found


def plan_ms(model, objective, precision="fp32"):
    """The median, along the model's own predictions, with a full window."""
    planner = Planner.load(model, SearchSettings(objective=objective, precision=precision))
    info = load_model(model).info
    states = [np.add(info.state_min, info.state_max) / 2]

    def step():
        states.append(planner.step(states[-1], 0.0).states[1].clip(info.state_min, info.state_max))

    for _ in range(4):
        step()
    return np.median(times_ms(step))


def in_a_process(checkout, model, objective, threads=1, precision="fp32"):
    done = subprocess.run(
        [sys.executable, __file__, "one", str(model), objective, precision],
        env={**os.environ, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": str(threads)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def untrained_gpt(folder):
    save_model(random_model("gpt", 11, 3), path := Path(folder) / "gpt.safetensors")
    return path


def turns(other):
    with tempfile.TemporaryDirectory() as folder:
        works = ("hopper", "reward"), ("pendulum", "likelihood"), (untrained_gpt(folder), "reward")
        for work in works:
            found = [[in_a_process(it, *work) for it in (other, ROOT)] for _ in range(TURNS)]
            theirs, ours = np.median(found, axis=0)
            name = f"{Path(work[0]).stem}, {work[1]}"
            print(f"{name}: {ours:.2f} ms against {theirs:.1f} ms, {theirs / ours:.2f} times")
        found = np.median([in_a_process(ROOT, *work, precision="bf16") for _ in range(TURNS)])
        print(f"The same in bf16: {found:.0f} ms, {theirs / found:.2f} times")


def cores():
    with tempfile.TemporaryDirectory() as folder:
        for work in ("pendulum-gpt", "likelihood"), (untrained_gpt(folder), "reward"):
            found = [[in_a_process(ROOT, *work, it) for it in (1, 2)] for _ in range(TURNS)]
            one, two = np.median(found, axis=0)
            name = f"{Path(work[0]).stem}, {work[1]}"
            print(f"{name}: {one:.0f} ms on one, {two:.0f} ms on two, {one / two:.2f} times")


def busy():
    with tempfile.TemporaryDirectory() as folder:
        for model in ("hopper", untrained_gpt(folder)):
            alone = in_a_process(ROOT, model, "reward")
            neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            try:
                beside = in_a_process(ROOT, model, "reward", threads=os.cpu_count())
            finally:
                neighbour.kill()
                neighbour.wait()
            print(f"{Path(model).stem}: {alone:.1f} ms alone, {beside:.1f} ms beside it")


def scene():
    from nav_msgs.msg import OccupancyGrid

    from beamplan_ros.control.occupancy import OccupancyMap
    from beamplan_ros.sim.base import Navigation

    room, random = Navigation(), np.random.default_rng(0)
    state, _ = room.reset(seed=0)
    planner = Planner.from_config(ROOT / "config/navigation.yaml")
    angles = np.radians(np.arange(360))
    scan = room.ranges().clip(0, 3.5)[:, None] * np.c_[np.cos(angles), np.sin(angles)] + state[:2]
    grid = OccupancyGrid()
    grid.info.width, grid.info.height, grid.info.resolution = 400, 400, 0.05
    grid.info.origin.position.x = grid.info.origin.position.y = -10.0
    blocks = random.random((50, 50)) < 0.2
    blocks[23:27, 19:24] = False  # Round the robot.
    grid.data = (100 * blocks.repeat(8, axis=0).repeat(8, axis=1)).ravel().tolist()

    def map_outline():
        occupancy = OccupancyMap(grid)
        position = occupancy.origin.inverse.apply(state[:2])
        outline, _ = occupancy.outline(position, unknown_is_free=False)
        return occupancy.origin.apply(outline)

    for name, points in (
        ("a scan of 360 points", lambda: scan),
        ("a new 400 x 400 map", map_outline),
    ):
        given = {"state": state, "goal": [1.5, 0, *[None] * 6]}
        found = times_ms(lambda: planner.step(**given, obstacles=points()))  # noqa: B023
        print(f"{name}: p50 {np.median(found):.1f} ms, p99 {np.percentile(found, 99):.1f} ms")


def laser(pose, ranges):
    from beamplan_ros.sim.base import Navigation

    origin = pose[:2] + Navigation.laser_mount[0] * np.array([np.cos(pose[2]), np.sin(pose[2])])
    angles = pose[2] + np.radians(np.arange(360))
    return Scan(origin, angles, ranges, *Navigation.laser_range[::-1])


def drive(other=None):
    from beamplan_ros.sim.base import Navigation

    room, found, theirs = Navigation(), [], []
    state, _ = room.reset(seed=0)
    planner = Planner.from_config(ROOT / "config/navigation.yaml")
    for tick in range(1500):
        if other and tick % 300 == 0:
            script = [sys.executable, Path(other, "benchmarks/speed.py"), "scene"]
            printed = subprocess.check_output(script, env={**os.environ, "PYTHONPATH": other})
            theirs.append(float(re.search(rb"p50 (\S+)", printed)[1]))
        scan, began = laser(room.pose, room.ranges()), time.perf_counter()
        plan = planner.step(state, goal=[*room.goal[:2], *[None] * 6], scan=scan)
        found.append(1e3 * (time.perf_counter() - began))
        state, *_ = room.step(plan.action)
        if plan.reached:
            room.reset(seed=tick)
    p50, p99, worst = np.percentile(found, [50, 99, 100])
    print(f"a scan of 360 beams: p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms")
    if other:
        print(f"{p50 / np.median(theirs):.2f} times their scene's {np.median(theirs):.1f} ms")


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
    ms, rate = plan_ms("hopper", "reward"), matmul_gflops(torch.device("cpu"), 2)
    print(f"{gflop:.2f} GFLOP in {ms:.2f} ms: {gflop / ms / rate * 1e3:.0%} of {rate:.0f} GFLOP/s")
    optimizer = MPPI(
        lambda windows, commands: next_windows(model, windows, commands),
        lambda windows, commands: -model.outcome(windows, commands)[:, 0],
        nx=model.window.size,
        noise_sigma=torch.eye(model.layout.action_dim),
        num_samples=rows,
        horizon=steps,
    )
    theirs = times_ms(lambda: optimizer.command(torch.zeros(model.window.size)))
    print(f"pytorch-mppi, {rows} samples of {steps} steps: {np.median(theirs):.1f} ms")


def next_windows(model, windows, commands):
    """A `compact` model's dynamics, as another optimiser takes them."""
    changes = model.dynamics(windows, commands)
    return model.window.slide(windows, commands, changes, model.info.context_size)


def main():
    works = {it.__name__: it for it in (turns, cores, scene, drive, memory)}
    works |= {it.__name__: it for it in (adapt, panda, busy, multiplies)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=[*works, "one"])
    parser.add_argument("arguments", nargs="*")
    given = parser.parse_args()
    if given.what == "one":
        print(plan_ms(*given.arguments))
    else:
        torch.set_num_threads(1)
        works[given.what](*given.arguments)


if __name__ == "__main__":
    main()
