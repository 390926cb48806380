"""`beamplan train`, `evaluate` and `bench`, as a user runs them."""

import copy
import json
import os
import signal
import subprocess
import sys

import gymnasium
import h5py
import numpy as np
import pytest
import torch
import yaml
from torch.nn.utils import parameters_to_vector
from toys import toy_logs

from beamplan_ros.cli.main import main
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.benchmark import Timing
from beamplan_ros.training import loop as training

SMALL = ["--width", "8", "--steps", "40"]


def write_logs(path, **options):
    episodes = toy_logs(**options).episodes
    with h5py.File(path, "w") as file:
        file["observations"] = np.concatenate([episode.states for episode in episodes])
        file["actions"] = np.concatenate([episode.actions for episode in episodes])
        file["rewards"] = np.concatenate([episode.rewards for episode in episodes])
        file["timeouts"] = np.concatenate([np.arange(len(e)) == len(e) - 1 for e in episodes])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "_VALIDATIONS", 4)
    write_logs("logs.hdf5")
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([*arguments, "--json"]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def same_weights(first, second):
    pairs = zip(load_model(first).parameters(), load_model(second).parameters(), strict=True)
    return all(a.equal(b) for a, b in pairs)


def interrupt_at(monkeypatch, step, how):
    update = training.Training._update

    def interrupted(self, spent):
        if self.progress.steps == step:
            monkeypatch.setattr(training.Training, "_update", update)
            how()
        return update(self, spent)

    monkeypatch.setattr(training.Training, "_update", interrupted)


def test_a_seed_repeats_a_model_and_the_losses_are_plotted(run, folder):
    for out, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        result = run("train", "logs.hdf5", "--out", out, "--seed", seed, "--rate", "10", *SMALL)
    assert same_weights("a", "b") and not same_weights("a", "c")
    assert load_model("c").info.time_step == 0.1
    assert (folder / result["plot"]).read_bytes().startswith(b"\x89PNG")


def test_resuming_after_ctrl_c_gives_the_uninterrupted_model(run, folder, monkeypatch):
    run("train", "logs.hdf5", "--out", "whole", *SMALL)
    interrupt_at(monkeypatch, 15, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert "--resume" in run("train", "logs.hdf5", "--out", "parts", *SMALL, status=130)
    assert "interrupted run" in run("train", "logs.hdf5", "--out", "parts", *SMALL, status=2)
    write_logs("other.hdf5", seed=1)
    assert "other logs" in run("train", "other.hdf5", "--out", "parts", "--resume", status=2)
    run("train", "logs.hdf5", "--out", "parts", "--resume")
    assert same_weights("whole", "parts")
    assert not (folder / "parts.resume").exists()


def test_a_run_that_dies_without_warning_resumes_from_its_last_save(run, monkeypatch):
    run("train", "logs.hdf5", "--out", "whole", *SMALL)
    monkeypatch.setattr(training, "_SAVE_EVERY_S", 0)
    interrupt_at(monkeypatch, 5, sys.exit)
    with pytest.raises(SystemExit):
        run("train", "logs.hdf5", "--out", "parts", *SMALL)
    run("train", "logs.hdf5", "--out", "parts", "--resume")
    assert same_weights("whole", "parts")


def test_a_model_is_replaced_only_when_that_is_asked_for(run, folder, monkeypatch):
    command = ["train", "logs.hdf5", "--out", "model", *SMALL]
    run(*command)
    before = (folder / "model").read_bytes()
    assert "--overwrite" in run(*command, "--seed=1", status=2)
    assert "--overwrite" in run(*command[:4], "--from", "model", status=2)
    interrupt_at(monkeypatch, 15, lambda: os.kill(os.getpid(), signal.SIGINT))
    run(*command, "--seed=1", "--overwrite", status=130)
    assert "--overwrite" in run(*command, "--resume", status=2)
    assert (folder / "model").read_bytes() == before
    assert run(*command, "--overwrite", "--resume")["plot"] == "model.losses.png"
    assert load_model("model").info.training["settings"]["seed"] == 1


def test_a_file_that_appears_during_the_training_is_kept(run, folder, monkeypatch):
    command = ["train", "logs.hdf5", "--out", "model", *SMALL]
    interrupt_at(monkeypatch, 15, lambda: (folder / "model").write_text("mine"))
    assert "during the training" in run(*command, status=2)
    assert (folder / "model").rename("mine").read_text() == "mine"
    assert run(*command, "--resume")["updates"] == 40


@pytest.mark.parametrize(("content", "flags"), [(b"\x89PNG", []), (b"notes", ["--overwrite"])])
def test_the_plot_takes_another_name_than_a_users_file(run, folder, content, flags):
    (folder / "model.losses.png").write_bytes(content)
    assert run("train", "logs.hdf5", "--out=model", *SMALL, *flags)["plot"] == "model.losses-2.png"
    assert (folder / "model.losses.png").read_bytes() == content


def test_overfitting_stops_early_and_each_network_keeps_its_best_weights(run, monkeypatch):
    monkeypatch.setattr(training, "_VALIDATIONS", 20)
    monkeypatch.setattr("beamplan_ros.training.progress._PATIENCE", 2)
    validate, seen = training.Training._validate, {}

    def watched(self, losses, is_last):
        validate(self, losses, is_last)
        seen.update(progress=self.progress)
        seen[self.progress.steps] = copy.deepcopy(self.model.state_dict())

    monkeypatch.setattr(training.Training, "_validate", watched)
    # With few values a step, a network cannot memorise the noise, and may go on gaining by luck.
    noise = np.random.default_rng(0).normal(size=(200, 10))
    np.savez("noise", observations=noise[:, :8], actions=noise[:, 8:9], rewards=noise[:, 9])
    result = run("train", "noise.npz", "--out", "model", "--width", "16", "--steps", "1200")
    assert result["best_update"] + 120 == result["updates"] < 1200
    model = load_model("model")
    assert model.info.training["held_out_loss"] == result["held_out_loss"]
    best = {names: seen["progress"].best_of(losses)[1] for names, losses in model.networks.items()}
    assert len(set(best.values())) > 1
    for name, weight in model.named_parameters():
        assert all(weight.equal(seen[at][name]) for it, at in best.items() if name.startswith(it))


def test_fine_tuning_starts_from_the_model_and_keeps_its_bins(run):
    run("train", "logs.hdf5", "--out", "first", "--width", "16", "--steps", "150")
    write_logs("more.hdf5", episodes=10)  # Inside the first logs' ranges.
    run("train", "more.hdf5", "--out", "fresh", "--width", "16", "--steps", "10")
    run("train", "more.hdf5", "--out", "tuned", "--from", "first", "--steps", "10")
    first, fresh, tuned = (
        parameters_to_vector(load_model(it).parameters()) for it in ("first", "fresh", "tuned")
    )
    assert 0 < (tuned - first).norm() < 0.2 * (fresh - first).norm()
    np.testing.assert_array_equal(*(load_model(m).tokenizer.edges for m in ("first", "tuned")))


def test_logs_with_more_signals_are_refused_for_training_on_and_for_resuming(run, monkeypatch):
    np.savez("wider", observations=np.eye(100, 3), actions=np.eye(100, 1), rewards=np.ones(100))
    run("train", "logs.hdf5", "--out", "first", *SMALL)
    interrupt_at(monkeypatch, 15, lambda: os.kill(os.getpid(), signal.SIGINT))
    run("train", "logs.hdf5", "--out", "parts", *SMALL, status=130)
    for flags in (["--out", "second", "--from", "first"], ["--out", "parts", "--resume"]):
        assert "differ in their state" in run("train", "wider.npz", *flags, status=2)


def test_a_model_trains_on_from_its_logs_and_the_runs_that_evaluate_recorded(run, folder):
    task = gymnasium.make("Pendulum-v1")
    states, torques = [task.reset(seed=0)[0]], np.random.default_rng(0).uniform(-2, 2, (200, 1))
    states += [task.step(torque)[0] for torque in torques[:-1]]
    np.savez("logs", observations=states, actions=torques, rewards=np.array(states)[:, 0])
    run("train", "logs.npz", "--out", "first", "--rate", "20", *SMALL)
    search = ["--objective", "reward", "--beam-width", "2", "--horizon", "1", "--episodes", "3"]
    run("evaluate", "first", "--env", "Pendulum-v1", *search, "--jobs", "1", "--record", "runs")
    result = run("train", "logs.npz", "runs", "--from", "first", "--out", "second", "--steps=300")
    assert result["error_ratio"] < 0.9
    assert len([*(folder / "runs").iterdir()]) == 3
    assert load_model("second").info.training["steps_of_own_runs"] == 600


def test_training_needs_no_torch_distributed(run, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    monkeypatch.delattr(torch.distributed, "is_torchelastic_launched")
    assert run("train", "logs.hdf5", "--out", "model", *SMALL)["updates"] == 40


def test_two_processes_under_torchrun_train_one_model(run):
    command = ["train", "logs.hdf5", "--width", "8", "--steps", "6", "--device", "cpu"]
    torchrun = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            *torchrun,
            "-m",
            "beamplan_ros.cli.main",
            *command,
            "--out=two",
            "--json",
        ],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(done.stdout)["updates"] == 6
    run(*command, "--out=one")
    assert not same_weights("one", "two")  # The second process drew batches of its own.


def test_evaluate_gives_the_same_returns_in_parallel(run):
    command = ["evaluate", "pendulum-random", "--env", "Pendulum-v1", "--objective", "reward"]
    command += ["--beam-width", "16", "--horizon", "3", "--episodes", "2"]
    serial, parallel = run(*command, "--jobs", "1"), run(*command, "--jobs", "2")
    assert serial["returns"] == parallel["returns"]
    assert serial["standard_error"] == pytest.approx(abs(np.diff(serial["returns"])[0]) / 2)
    assert serial["mean_return"] > serial["baseline"]["mean_return"]


@pytest.mark.filterwarnings("error:The goal is not followed")
def test_evaluate_measures_its_baseline_against_the_goal_with_no_warning(run):
    command = ["evaluate", "pendulum-random", "--env", "Pendulum-v1", "--objective", "goal"]
    command += ["--goal", "1,0,0", "--beam-width", "2", "--horizon", "1", "--episodes", "2"]
    assert len(run(*command, "--jobs", "1")["baseline"]["goal_errors"]) == 2


@pytest.mark.parametrize("model", ["compact", "gpt"])
def test_bench_reports_the_search_beside_its_baseline(run, model):
    small = ["--states", "2", "--actions", "1", "--beam-width", "4", "--horizon", "2"]
    result = run("bench", "--model", model, *small, "--seconds", "0.01")
    assert 0 < result["plan_ms_p50"] <= result["plan_ms_p99"]
    assert result["baseline_ms"] > 0 and result["log_prob_error"] < 1e-4


def test_bench_verifies_every_model_and_objective_and_fails_on_a_wrong_one(run, monkeypatch):
    small = ["--states", "2", "--actions", "1", "--beam-width", "2", "--horizon", "2"]
    rows = run("bench", "--verify", *small, "--seconds", "0.01")["rows"]
    assert len({(it["model"], it["objective"]) for it in rows}) == 8
    monkeypatch.setattr("beamplan_ros.search.benchmark.search_error", lambda *_: np.nan)
    with pytest.raises(SystemExit, match="disagrees"):
        main(["bench", "pendulum", "--verify", "--seconds", "0.01"])


def test_bench_prints_the_largest_search_that_fits_as_yaml(monkeypatch, capsys):
    def by_size(search, seconds, yardstick):
        return Timing(np.array([search.settings.beam_width * search.settings.horizon / 10]), None)

    monkeypatch.setattr("beamplan_ros.search.benchmark.time_plans", by_size)
    assert main(["bench", "pendulum", "--rate", "20"]) == 0
    printed = capsys.readouterr().out
    parameters = yaml.safe_load(printed[printed.index("/**") :])["/**"]["ros__parameters"]
    assert parameters == {  # It takes 22.4 of the 25 ms that are half a period.
        "objective": "reward",
        "beam_width": 32,
        "horizon": 7,
        "control_rate": 20,
    }


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train logs.hdf5 --out logs.hdf5", "exists and is no model"),
        ("train logs.hdf5 --out logs.hdf5 --overwrite", "exists and is no model"),
        ("train logs.hdf5 --out nowhere/model", "no folder 'nowhere'"),
        ("train logs.hdf5 --out model --minutes nan", "minutes must be"),
        ("train logs.hdf5 --out model --resume", "no 'model.resume'"),
        ("train logs.hdf5 --out model --from pendulum", "differ in their state"),
        ("train logs.hdf5 --out model --from pendulum --bins 9", "keeps its shape"),
        ("evaluate pendulum --env Pendulm-v1", "cannot make 'Pendulm-v1'"),
        ("evaluate pendulum --env CartPole-v1", "no continuous actions"),
        ("evaluate pendulum --env MountainCarContinuous-v0", "the model has 3 and 1"),
        ("evaluate pendulum --env Pendulum-v1 --objective goal", "need each other"),
        ("bench --beam-width 0", "beam_width must be"),
        ("bench pendulum --rate 10000 --seconds 0.01", "too long for 10000 Hz"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(run, command, message):
    assert message in run(*command.split(), status=2)
