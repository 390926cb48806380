"""Following a path on a base with lag, delay and a weak wheel.

python benchmarks/paths.py compare FOLDER    # Needs: pip install pytorch-mppi
python benchmarks/paths.py change FOLDER     # The base changes in mid-run. Draws FOLDER/change.png.
python benchmarks/paths.py retrain FOLDER    # The lag doubles, and the base trains on its own runs.

FOLDER keeps the logs and the models. The other controllers are tuned on paths of their own: first
to come within 3% of the search's speed, and then for the least error.
"""

import argparse
import math
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from speed import next_windows

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.control.run_recorder import RunRecorder, RunRow
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.plot_style import MUTED, PLAN, REAL, house_style
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.request import window_of
from beamplan_ros.sim.base import Base, joystick
from beamplan_ros.tokens import Transition

Cart = partial(Base, lag=0.5, delay=2, weak_wheel=0.05, pace=4)
TOP_SPEEDS, DT = Cart().top_speeds, Cart().dt
STATE, ACTION = "x,y,cos,sin,speed,turn_rate,left,right", "forward,turn"
SETTINGS = SearchSettings(objective="cost", cost="path_remaining(x, y) + 10 * path_distance(x, y)")
SPACING, LENGTH, SHARPEST = 0.01, 15.0, 1.2  # Of a path, in metres and in radians a metre.
NEAR_SPACING = 0.03  # Of the points that MPPI measures from.
TUNING, JUDGED, RECORDED = range(100, 102), range(10), range(200, 300)
PURSUIT = {"look_ahead": [0.5, 0.7, 1.0, 1.3, 1.6, 2.0], "gain": [0.75, 1, 1.5, 2, 3, 4]}
BEFORE_S, AFTER_S = 10, 25  # Of a run in which the base changes.


def winding_path(seed, length=LENGTH):
    """Return points [K, 2] from the origin along x, whose curvature changes every 1.5 m."""
    along, knots = np.arange(0, length, SPACING), np.arange(0, length + 1, 1.5)
    curvatures = np.random.default_rng(seed).uniform(-SHARPEST, SHARPEST, len(knots)) * (knots > 0)
    heading = np.interp(along, knots, curvatures).cumsum() * SPACING
    return np.c_[np.cos(heading), np.sin(heading)].cumsum(axis=0) * SPACING


def drive(controller, robot, seeds):
    """Return the RMS distance from the paths, and the mean speed along them.

    controller(path) gives a function from a state and the path ahead to a command.
    """
    errors, travelled = [], 0.0
    for seed in seeds:
        base, path, at = robot(), winding_path(seed), 0
        (state, _), command = base.reset(seed=seed), controller(path)
        for _ in range(round(1.5 * LENGTH / TOP_SPEEDS[0] / DT)):
            state, *_ = base.step(command(state, path[at:]))
            at += np.hypot(*(path[at : at + 100] - base.pose[:2]).T).argmin()
            errors.append(math.dist(path[at], base.pose[:2]))
            if (len(path) - at) * SPACING < 0.5:  # The others are not asked to stop at the end.
                break
        travelled += at * SPACING
    return math.sqrt(np.mean(np.square(errors))), travelled / len(errors) / DT


def search(model, watch=lambda state, command: None, adapt=True):
    planner = Planner.load(model, replace(SETTINGS, adapt=adapt), "cpu")

    def controller(path):
        planner.reset(adaptation=True)

        def command(state, ahead):
            action = planner.step(state, path=path).action
            watch(state, action)
            return action

        return command

    return controller


def pure_pursuit(speed, look_ahead, gain):
    def command(state, ahead):
        x, y = ahead[min(round(look_ahead / SPACING), len(ahead) - 1)] - state[:2]
        return [speed, gain * speed * 2 * (state[2] * y - state[3] * x) / (x * x + y * y)]

    return lambda path: command


def kinematics(states, commands):
    heading = torch.atan2(states[:, 3], states[:, 2]) + DT * commands[:, 1]
    facing = torch.column_stack([heading.cos(), heading.sin()])
    return torch.column_stack([states[:, :2] + DT * commands[:, :1] * facing, facing])


def mppi(model, speed, horizon, weight, temperature, noise):
    """pytorch-mppi with 512 samples, on a learned `model`, or with None on the kinematics.

    It only steers. Left to choose the speed as well, it stays far below the search's.
    """
    from pytorch_mppi import MPPI

    step = partial(next_windows, model) if model else kinematics
    top = torch.tensor(TOP_SPEEDS[1:]).float()

    def dynamics(states, turns, tick):
        return step(states, torch.hstack([torch.full_like(turns, speed), turns]))

    def controller(path):
        near, history = [], []

        def cost(states, turns, tick):
            [points], places = near, states[:, :2]
            ahead = points[min(round((tick + 1) * DT * speed / NEAR_SPACING), len(points) - 1)]
            return weight * torch.cdist(places, points).amin(dim=1) + (places - ahead).norm(dim=1)

        torch.manual_seed(0)
        optimizer = MPPI(
            dynamics,
            cost,
            nx=model.window.size if model else 4,
            noise_sigma=torch.diag(noise * top) ** 2,
            num_samples=512,
            horizon=horizon,
            lambda_=temperature,
            u_min=-top,
            u_max=top,
            U_init=torch.zeros(horizon, 1),
            step_dependent_dynamics=True,
        )

        @torch.no_grad()
        def command(state, ahead):
            near[:] = [torch.tensor(ahead[:: round(NEAR_SPACING / SPACING)][:90]).float()]
            situation = Situation(state, history, last_command=np.zeros(2))
            start = window_of(model, situation, SETTINGS.context_size) if model else state[:4]
            action = np.append(speed, optimizer.command(torch.tensor(start).float()).numpy())
            history.append(Transition(state, action, None))
            return action

        return command

    return controller


def tuned(make, least_speed, **grid):
    """Return the most exact of the grid's controllers that are fast enough, and its settings."""
    settings = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    found = [drive(make(**it), Cart, TUNING) for it in settings]
    ranks = [(max(least_speed - speed, 0), error) for error, speed in found]
    best = settings[ranks.index(min(ranks))]
    return make(**best), f"the best of {len(settings)}, {best}"


def report(name, controller, robot=Cart):
    error, speed = drive(controller, robot, JUDGED)
    print(f"{name}: {1e3 * error:.1f} mm RMS at {speed:.2f} m/s", flush=True)
    return speed


def train(out, *arguments):
    if not out.exists():
        command = ["train", *arguments, "--state", STATE, "--action", ACTION, "--out", out]
        subprocess.run([sys.executable, "-m", "beamplan_ros.cli.main", *command], check=True)
    return out


def first_model(folder):
    """Half an hour with a joystick, and three minutes of training."""
    folder.mkdir(exist_ok=True)
    rows = [[DT * i, *s, *a] for i, (s, a) in enumerate(joystick(Cart(), 18_000, seed=1000))]
    np.savetxt(folder / "log.csv", rows, "%.6f", ",", header=f"time,{STATE},{ACTION}", comments="")
    return train(folder / "first.safetensors", folder / "log.csv", "--minutes=3")


def compare(folder):
    model = first_model(folder)
    speed = report("beamplan", search(model))
    speeds = [round(float(min(speed * it, TOP_SPEEDS[0])), 3) for it in (1.03, 1.1)]
    sampling = {"horizon": [15, 25], "weight": [1, 5], "temperature": [0.1, 1], "noise": [0.1, 0.3]}
    for name, make, grid in (
        ("pure pursuit", pure_pursuit, PURSUIT),
        ("MPPI, kinematic", partial(mppi, None), sampling),
        ("MPPI, learned", partial(mppi, load_model(model)), sampling),
    ):
        controller, how = tuned(make, 0.97 * speed, speed=speeds, **grid)
        report(f"{name} ({how})", controller)


def errors_through_a_change(controller, seed):
    """Return the distance from the path at each tick. The lag doubles, and the pull reverses."""
    base, path, at, errors = Cart(), winding_path(seed, 2.5 * LENGTH), 0, []
    (state, _), command = base.reset(seed=seed), controller(path)
    for tick in range(round((BEFORE_S + AFTER_S) / DT)):
        if tick == round(BEFORE_S / DT):
            base.lag *= 2
            base.strengths = base.strengths[::-1]
        state, *_ = base.step(command(state, path[at:]))
        at += np.hypot(*(path[at : at + 100] - base.pose[:2]).T).argmin()
        errors.append(math.dist(path[at], base.pose[:2]))
    return errors


def change(folder):
    model, figure = first_model(folder), Figure(figsize=(7, 3), layout="constrained")
    pursuit, _ = tuned(pure_pursuit, 0.78, speed=[0.84, TOP_SPEEDS[0]], **PURSUIT)
    seconds = np.arange(-BEFORE_S, AFTER_S, DT) + DT
    with house_style():
        axes = figure.subplots()
        for name, controller, colour in (
            ("tuned pure pursuit", pursuit, MUTED),
            ("the trained model", search(model, adapt=False), REAL),
            ("learning while it runs", search(model), PLAN),
        ):
            squares = np.square([errors_through_a_change(controller, it) for it in JUDGED])
            axes.semilogy(seconds, 1e3 * np.sqrt(squares.mean(axis=0)), color=colour, label=name)
            for start, end in ((-8, 0), (0, 5), (5, 10), (10, AFTER_S)):
                error = np.sqrt(squares[:, (start < seconds) & (seconds <= end)].mean())
                print(f"{name}, {start} to {end} s: {1e3 * error:.1f} mm RMS", flush=True)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="seconds from the change", title="distance from the path (mm RMS)")
        figure.legend(loc="outside upper right", ncols=3)
        figure.savefig(folder / "change.png", dpi=90)


def retrain(folder):
    first, changed = first_model(folder), partial(Cart, lag=2 * Cart().lag)
    recorder, rows = RunRecorder(folder / "runs", load_model(first).info, DT), []
    report("the trained model", search(first, adapt=False), changed)
    controller = search(first, lambda *row: rows.append(row))
    for seed in RECORDED:
        begun = len(rows)
        drive(controller, changed, [seed])
        for state, command in rows[begun : round(300 / DT)]:
            recorder.add(RunRow(state, command, None, planned=True))
        recorder.end_episode()
        if len(rows) * DT >= 300:
            break
    recorder.close()
    logs = folder / "log.csv", recorder.path
    second = train(folder / "second.safetensors", *logs, "--from", first, "--minutes=2")
    report("after five minutes of its own runs", search(second), changed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    works = {it.__name__: it for it in (compare, change, retrain)}
    parser.add_argument("what", choices=works)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    works[arguments.what](arguments.folder)


if __name__ == "__main__":
    main()
