"""The planner's own runs, after a spreadsheet has saved them again."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from beamplan_ros.cli.main import main
from beamplan_ros.control.run_recorder import RunRecorder, RunRow
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import read_info

NAMES = ["pos_x", "hypot(a, b)", "speed"], ["turn", "forward"]
FLAGS = ["planned", "terminal"]


def record(folder, names=NAMES, ticks=60):
    recorder = RunRecorder(
        folder, SimpleNamespace(state_names=names[0], action_names=names[1]), 0.05
    )
    for tick, row in enumerate(np.random.default_rng(0).normal(size=(ticks, 6)).round(6)):
        recorder.add(RunRow(row[:3], row[3:5], float(row[5]), tick % 7 > 0, tick == ticks - 1))
        if tick == 24:
            recorder.end_episode()
    recorder.close()
    return recorder.path


def saved(path, save):
    copy = path.parent.parent / "saved.csv"
    copy.write_bytes(save(pd.read_csv(path)).encode())
    return copy


def csv(table, **options):
    return table.to_csv(index=False, **options)


def scrambled(table):
    return csv(table.iloc[:, ::-1].rename(columns=str.upper), sep=";", decimal=",")


def contents(logs):
    arrays = [[np.asarray(it).tolist() for it in vars(each).values()] for each in logs.episodes]
    return arrays, logs.state_names, logs.action_names, logs.time_step


FORMS = {
    "decimal commas": lambda it: csv(it, sep=";", decimal=","),
    "quoted decimal commas": lambda it: csv(it, decimal=","),
    "tabs": lambda it: csv(it, sep="\t"),
    "byte-order mark": lambda it: "\ufeff" + csv(it, lineterminator="\r\n"),
    "capitals": lambda it: csv(it.rename(columns=str.upper)),
    "title case": lambda it: csv(it.rename(columns=str.title)),
    "truth values": lambda it: csv(it.astype(dict.fromkeys(FLAGS, bool))).replace("True", "TRUE"),
    "a title": lambda it: f"{'Run 7 of the cart. ' * 9}\n\n{csv(it)}\n,,,\n",
    "an index and remarks": lambda it: it.assign(remark="fine").to_csv(),
    "no last line end": lambda it: csv(it).strip(),
    "the episode last": lambda it: csv(it[[*it.columns[1:], it.columns[0]]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_run_as_people_save_it_gives_the_clean_result(tmp_path, form):
    path = record(tmp_path / "runs")
    assert contents(read_logs([saved(path, FORMS[form])])) == contents(read_logs([path]))


@pytest.mark.parametrize(
    "options",
    [
        ReadOptions(model_signals=NAMES),
        ReadOptions(columns=Columns(state=("pos_x", "hypot(a,b)", "speed"), action=(*NAMES[1],))),
        ReadOptions.from_parameters({"state": NAMES[0], "action": NAMES[1]}),
    ],
    ids=["model", "flags", "mapping"],
)
def test_moved_columns_are_put_back_in_the_order_that_is_known(tmp_path, options):
    path = record(tmp_path / "runs")
    logs = read_logs([saved(path, scrambled)], options)
    assert (contents(logs), logs.notes) == (contents(read_logs([path])), [])


def test_a_run_that_was_not_changed_gives_the_order_to_one_that_was(tmp_path):
    path = record(tmp_path / "runs")
    episodes, *rest = contents(read_logs([path]))
    assert contents(read_logs([saved(path, scrambled), path])) == (2 * episodes, *rest)


def test_numbered_signals_are_put_back_in_the_order_of_their_numbers(tmp_path):
    path = record(tmp_path / "runs", (["state_0", "state_1", "state_2"], ["action_0", "action_1"]))
    assert contents(read_logs([saved(path, scrambled)])) == contents(read_logs([path]))


def test_with_no_known_order_each_signal_keeps_its_name_and_a_note_says_so(tmp_path):
    path = record(tmp_path / "runs")
    clean, logs = read_logs([path]), read_logs([saved(path, scrambled)])
    assert logs.state_names == clean.state_names[::-1]
    assert np.array_equal(logs.episodes[0].states, clean.episodes[0].states[:, ::-1])
    assert "columns have been moved" in logs.notes[0]


def test_a_model_trains_on_from_a_saved_run_alone(tmp_path):
    path = record(tmp_path / "runs", ticks=300)
    first, second = str(tmp_path / "a"), str(tmp_path / "b")
    assert main(["train", str(path), "--out", first, "--steps=1", "--width=8"]) == 0
    copy = str(saved(path, scrambled))
    assert main(["train", copy, "--from", first, "--out", second, "--steps=1"]) == 0
    assert read_info(second).state_names == NAMES[0]


def test_no_transition_spans_rows_that_were_deleted(tmp_path):
    logs = read_logs([saved(record(tmp_path / "runs"), lambda it: csv(it.drop([10, 11])))])
    assert (list(map(len, logs.episodes)), logs.time_step) == ([10, 13, 35], 0.05)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: it[::-1], "oldest first"),
        (lambda it: it.sort_values("reward"), "oldest first"),
        (lambda it: it.round({"time": 1}), "all the time's digits"),
        (lambda it: it.drop(columns="planned"), "lacks these columns: planned"),
        (lambda it: it.assign(terminal="FALSCH"), "Line 2 must have 1, 0, true or false"),
        (lambda it: it.assign(**{"state:speed": ""}), "Line 2 has no finite value of 'speed'"),
        (lambda it: it.assign(Reward=0), "Several columns are named 'reward'"),
        (lambda it: it.assign(reward="#####"), "Line 2 has '#####' under 'reward'"),
    ],
)
def test_a_run_that_has_lost_something_names_it(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        read_logs([saved(record(tmp_path / "runs"), lambda it: csv(change(it)))])
