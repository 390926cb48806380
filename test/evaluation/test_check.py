import json
from dataclasses import replace
from html import escape

import numpy as np
import pandas as pd
import pytest
from toys import TIME_STEP, random_model, toy_logs

from beamplan_ros.cli.main import main
from beamplan_ros.errors import InputError
from beamplan_ros.evaluation import check
from beamplan_ros.evaluation.check import check_model
from beamplan_ros.evaluation.prediction import Predictor, logged_situation
from beamplan_ros.evaluation.verdict import (
    Errors,
    Imitation,
    Verdict,
    judge,
    lack_of_variety,
    likely_objective,
)
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.training.split import fingerprint

NAME = "<script>$\\x$ & {{7}}"
COLUMNS = ["--state", f"{NAME},speed", "--action", "force"]
SMALL = SearchSettings(beam_width=2, horizon=5)


@pytest.fixture(autouse=True)
def few_starts(monkeypatch):
    monkeypatch.setattr(check, "MOST_PREDICTIONS", 30)
    monkeypatch.setattr(check, "MOST_PLANS", 3)
    monkeypatch.setattr(check, "CLONING_UPDATES", 100)


def write_table(path, logs):
    rows = [np.c_[np.arange(len(it)) * TIME_STEP, it.states, it.actions] for it in logs.episodes]
    pd.DataFrame(np.vstack(rows), columns=["time", NAME, "speed", "force"]).to_csv(
        path, index=False
    )
    return str(path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    table, model = (
        write_table(folder / "log.csv", toy_logs(20, 50)),
        str(folder / "cart.safetensors"),
    )
    assert main(["train", table, *COLUMNS, "--out", model, "--steps", "300", "--width", "32"]) == 0
    return model, table


def run_check(capsys, tmp_path, model, table):
    capsys.readouterr()
    assert main(["check", model, table, *COLUMNS, "--out", str(tmp_path / "r.html"), "--json"]) == 0
    return json.loads(capsys.readouterr().out), (tmp_path / "r.html").read_text()


def test_a_trained_model_beats_the_baseline_in_a_report_that_stands_alone(
    trained, tmp_path, capsys
):
    fresh = write_table(tmp_path / "new.csv", toy_logs(8, 200, seed=1))
    found, page = run_check(capsys, tmp_path, trained[0], fresh)
    assert (found["verdict"], found["held_out_steps"]) == ("good", 1600)
    assert page.count("src=") == page.count('src="data:image/png') == 3
    assert "href" not in page
    assert "<script" not in page
    assert escape(NAME) in page


def test_only_what_training_held_out_is_judged_and_here_that_is_too_little(
    trained, tmp_path, capsys
):
    found, page = run_check(capsys, tmp_path, *trained)
    assert (found["steps"], found["held_out_steps"]) == (1000, 100)
    assert "Verdict: too little data" in page


def test_a_report_replaces_an_earlier_one_and_no_other_page(trained, tmp_path, capsys):
    out = tmp_path / "r.html"
    out.write_text(run_check(capsys, tmp_path, *trained)[1] + "stale")
    assert "stale" not in run_check(capsys, tmp_path, *trained)[1]
    out.write_text("<title>Check of the brakes</title>")
    assert main(["check", *trained, *COLUMNS, "--out", str(out)]) == 2
    assert "exists and is no report" in capsys.readouterr().err
    assert out.read_text() == "<title>Check of the brakes</title>"


def test_episodes_shorter_than_the_horizon_still_get_a_report(trained, tmp_path, capsys):
    short = write_table(tmp_path / "new.csv", toy_logs(3, 10, seed=1))
    found, page = run_check(capsys, tmp_path, trained[0], short)
    assert (found["verdict"], found["states"], "<img" in page) == ("too little data", [], False)


def test_a_model_of_shuffled_commands_is_poor_and_told_why(tmp_path, capsys):
    def shuffled(name, seed):
        logs, random = toy_logs(20, 200, seed=seed), np.random.default_rng(seed)
        episodes = [replace(it, actions=random.permutation(it.actions)) for it in logs.episodes]
        return write_table(tmp_path / name, replace(logs, episodes=episodes))

    model, small = str(tmp_path / "model"), ["--steps", "300", "--width", "32"]
    assert main(["train", shuffled("log.csv", 0), *COLUMNS, "--out", model, *small]) == 0
    found, page = run_check(capsys, tmp_path, model, shuffled("new.csv", 1))
    assert found["verdict"] == "poor"
    assert "The commands make no difference" in page


@pytest.mark.parametrize(
    ("second", "finding"),
    [
        (lambda first: first[::-1], ""),
        (lambda first: 0 * first, "Hardly ever changed: b"),
        (lambda first: -2 * first, "Always changed together: a, b"),
    ],
)
def test_logs_that_are_too_uniform_get_what_to_record(second, finding):
    logs = toy_logs(4, 50)
    episodes = [replace(it, actions=np.c_[it.actions, second(it.actions)]) for it in logs.episodes]
    logs = replace(logs, episodes=episodes, action_names=["a", "b"])
    assert " ".join(lack_of_variety(logs, np.zeros(2, bool))).partition(".")[0] == finding


def cart_model():
    return random_model("compact", 2, 1, time_step=TIME_STEP)


def test_a_token_model_takes_each_start_only_when_it_predicts_from_it(monkeypatch):
    """Or the progress bar that gives the starts would be full before the work begins."""
    model, follow, events = random_model("gpt", 2, 1, width=8), Predictor._follow, []
    situation = logged_situation(model.info, toy_logs(1).episodes[0], 5, 2, committed=1)
    monkeypatch.setattr(Predictor, "_follow", lambda *it: events.append("follow") or follow(*it))
    Predictor(model, 2, "cpu")(events.append("take") or situation for _ in range(2))
    assert events == ["take", "follow"] * 2


def test_an_untrained_model_is_poor_and_the_baseline_is_the_real_change():
    logs = toy_logs(4, 50)
    ramp = np.float32(np.arange(50)[:, None] * [0.002, -0.001])
    logs = replace(logs, episodes=[replace(episode, states=ramp) for episode in logs.episodes])
    result = check_model(cart_model(), logs, SMALL, objective="likelihood")
    assert result.verdict.grade == "poor"
    expected = np.arange(1, 6)[:, None] * [0.002, 0.001]
    assert result.measurements.errors.baseline == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"), [({"time_step": 0.05}, "10 Hz"), ({"state_names": ["a"]}, "another state")]
)
def test_logs_that_do_not_fit_the_model_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        check_model(cart_model(), replace(toy_logs(1), **change), SMALL)


@pytest.mark.parametrize(
    ("model", "baseline", "grade", "advice"),
    [
        ([0.5, 0.5], [1, 1], "good", "shadow mode"),
        ([0.5, 0.5], [1, 0], "good", "shadow mode"),
        ([0.01, 1.2], [1, 1], "mixed", "no better than by the baseline: b"),
        ([0.9, 0.9], [1, 1], "mixed", "train for longer"),
        ([0.2, 0.2], [0.1, 0.1], "poor", "stand still: a, b"),
        ([0.0, 0.0], [0, 0], "too little data", "Record more"),
    ],
)
def test_the_verdict_follows_the_ratios(model, baseline, grade, advice):
    ahead = np.array([model], float), np.array([baseline], float)
    errors = Errors(
        ["a", "b"],
        *ahead,
        swapped=2 * ahead[0][None],
        bins=np.full(2, 0.15),
        outside=np.zeros(2),
        action_names=["u"],
        imitation=Imitation(np.zeros(1), None, np.ones(1)),
        reward=None,
        binned_values=True,
    )
    verdict = judge("goal", errors, stretches=100, ticks=1, uniform=[])
    assert verdict.grade == grade
    assert advice in " ".join(verdict.advice)


def errors_in_imitating(planned, cloned=None):
    """Of good dynamics, and of commands whose constant guess is wrong by 1."""
    error = np.full((1, 1), 0.5)
    return Errors(
        ["a"],
        model=error,
        baseline=2 * error,
        swapped=2 * error[None],
        bins=np.zeros(1),
        outside=np.zeros(1),
        action_names=["u"],
        imitation=Imitation(np.full(1, planned), cloned and np.full(1, cloned), np.ones(1)),
        reward=None,
        binned_values=False,
    )


@pytest.mark.parametrize(
    ("planned", "cloned", "grade"),
    [(0.2, 0.2, "good"), (0.29, 0.2, "mixed"), (0.4, 0.2, "poor"), (0.01, 0.002, "good")],
)
def test_a_model_that_imitates_clearly_worse_than_cloning_is_not_good(planned, cloned, grade):
    verdict = judge("likelihood", errors_in_imitating(planned, cloned), 100, 1, [])
    assert verdict.grade == grade
    assert ("Plain cloning imitates" in " ".join(verdict.advice)) == (grade != "good")


@pytest.mark.parametrize(("cloned", "objective"), [(0.2, "likelihood"), (0.95, "goal")])
def test_good_dynamics_do_not_hide_a_poor_imitation_of_demonstrations(cloned, objective):
    verdicts = {"goal": Verdict("good", "", []), "likelihood": Verdict("poor", "", [])}
    assert likely_objective(verdicts, errors_in_imitating(1.0, cloned)) == objective


def test_cloning_is_fitted_to_what_the_model_learned_from_and_beats_an_untrained_one(monkeypatch):
    monkeypatch.setattr(check, "MOST_PLANS", 20)
    random, model = np.random.default_rng(0), cart_model()
    logs = toy_logs(12, 50, lambda state, _: np.tanh(-3 * state[:1]) + random.normal(0, 0.1))

    def imitation():
        return check_model(model, logs, SMALL, objective="likelihood").measurements.errors.imitation

    assert imitation().cloned is None
    model.info.training["episodes"] = " ".join(map(fingerprint, logs.episodes[:10]))
    found = imitation()
    assert 2 * found.cloned < min(found.constant, found.planned)


def test_the_online_correction_lowers_the_one_step_error_of_a_changed_robot_alone(
    trained, tmp_path, capsys
):
    def errors(gain):
        logs = toy_logs(4, 200, seed=1)
        episodes = [replace(it, actions=it.actions / gain) for it in logs.episodes]
        table = write_table(tmp_path / "new.csv", replace(logs, episodes=episodes))
        found, page = run_check(capsys, tmp_path, trained[0], table)
        assert "with the online correction" in page
        return found["one_step"][1]

    same, changed = errors(1.0), errors(1.5)
    assert same["corrected"] == pytest.approx(same["trained"], rel=0.1)
    assert 10 * same["trained"] < changed["trained"] > 3 * changed["corrected"]


def test_shuffled_commands_are_poor_though_the_logs_are_too_short_to_judge_goals(trained):
    logs, random = toy_logs(6, 50, seed=1), np.random.default_rng(0)
    episodes = [replace(it, actions=random.permutation(it.actions)) for it in logs.episodes]
    logs = replace(logs, episodes=episodes, state_names=[NAME, "speed"], action_names=["force"])
    found = check_model(load_model(trained[0]), logs, replace(SMALL, stride=8))
    assert found.verdicts["goal"].grade == found.verdict.grade == "poor"


@pytest.mark.parametrize(("episodes", "grade"), [(2, "mixed"), (5, "good")])
def test_two_held_out_demonstrations_do_not_make_an_imitation_good(episodes, grade):
    errors = errors_in_imitating(0.2, 0.2)
    assert judge("likelihood", errors, 30, 1, [], episodes=episodes).grade == grade


@pytest.mark.parametrize("grade", ["good", "mixed", "too little data", "poor"])
def test_goal_is_advised_only_where_its_own_verdict_allows_it(grade):
    errors = errors_in_imitating(1.0)
    advice = " ".join(judge("likelihood", errors, 100, 1, [], Verdict(grade, "", [])).advice)
    assert "record one task" in advice
    assert ("`goal`" in advice) == (grade in ("good", "mixed"))


def test_the_advice_on_likelihood_goes_by_the_verdict_on_goal(trained):
    names = {"state_names": [NAME, "speed"], "action_names": ["force"]}
    logs = replace(toy_logs(8, 200, seed=1), **names)
    verdicts = check_model(load_model(trained[0]), logs, SMALL).verdicts
    assert f"`goal`, whose verdict is {verdicts['goal'].grade}" in " ".join(
        verdicts["likelihood"].advice
    )


def test_a_base_with_no_objective_is_judged_for_goals(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(check, "likely_objective", lambda *_: "likelihood")
    config = tmp_path / "base.yaml"
    config.write_text(f"/**:\n  ros__parameters:\n    path_x: '{NAME}'\n    path_y: speed\n")
    command = ["check", *trained, *COLUMNS, "--out", str(tmp_path / "r.html"), "--json"]
    capsys.readouterr()
    for flags, objective in (([], "likelihood"), (["--config", str(config)], "goal")):
        assert main([*command, *flags]) == 0
        assert json.loads(capsys.readouterr().out)["objective"] == objective
