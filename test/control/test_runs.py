"""The planner's own runs: recorded, and read back as logs."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from control_rig import FALLBACK, INFO, Rig

from beamplan_ros.control import run_recorder
from beamplan_ros.control.diagnostics import status_of
from beamplan_ros.control.run_recorder import RunRecorder, RunRow
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError


def recording(folder, **values):
    rig = Rig(**values)
    rig.controller.recorder = recorder = RunRecorder(folder, INFO, INFO.time_step)
    return rig, recorder


def write_run(folder, info=INFO, ticks=30):
    recorder = RunRecorder(folder, info, 0.1)
    for tick in range(ticks):
        recorder.add(RunRow(np.array([tick / 7]), np.array([-tick / 3]), 1.0, True, tick == 29))
    recorder.close()
    return recorder.path


def test_a_run_holds_what_was_sensed_and_what_was_really_sent(tmp_path):
    rig, recorder = recording(tmp_path, action_max=2.5, on_infeasible="fallback")
    rig.run(7.0, 7.0)  # Shadow mode sends nothing, and records nothing.
    rig.started().run(1.0, 2.0, 3.0)
    rig.feasible = False
    rig.run(4.0)
    rig.feasible = True
    rig.run(0.0)
    rig.reset()
    rig.run(1.5, 2.0, 9.0)
    recorder.close()
    logs = read_logs([tmp_path])
    first, second = logs.episodes
    assert first.states[:, 0].tolist() == [1, 2, 3, 4]
    assert first.actions[:, 0].tolist() == [1, 2, 2.5, FALLBACK]
    assert first.planned.tolist() == [True, True, True, False]
    assert second.states[:, 0].tolist() == [1.5, 2]
    assert logs.time_step == pytest.approx(INFO.time_step) and not logs.has_reward


def test_a_run_that_was_cut_anywhere_gives_its_whole_rows(tmp_path):
    path = write_run(tmp_path)
    content, [whole] = path.read_bytes(), read_logs([path]).episodes
    assert whole.terminal and whole.states[:, 0] == pytest.approx(np.arange(30) / 7)
    for size in range(len(content) // 2, len(content), 17):
        path.write_bytes(content[:size])
        [cut] = read_logs([path]).episodes
        assert len(cut) == content[:size].count(b"\r") - 1
        assert (cut.actions == whole.actions[: len(cut)]).all()


def test_a_run_may_be_saved_again_with_remarks_and_other_line_ends(tmp_path):
    write_run(tmp_path)
    [path] = tmp_path.iterdir()
    [before] = read_logs([path]).episodes
    path.write_text("".join(f"{row},remark\r" for row in path.read_text().splitlines()))
    [after] = read_logs([path]).episodes
    assert np.array_equal(after.states, before.states)


def test_runs_are_read_beside_the_table_that_they_extend(tmp_path):
    names = {"state_names": ['hypot(a, "b")'], "action_names": ["push"]}
    write_run(tmp_path / "odd", replace(INFO, **names))
    assert read_logs([tmp_path / "odd"]).state_names == names["state_names"]

    (tmp_path / "log.csv").write_text("time,state_0,action_0\n0,1,2\n0.1,1,2\n0.2,1,2\n")
    write_run(tmp_path / "runs")
    write_run(tmp_path / "runs", ticks=1)
    options = ReadOptions(columns=Columns(state=("state_0",), action=("action_0",)))
    logs = read_logs([tmp_path / "runs", tmp_path / "log.csv"], options)
    assert [(len(it), it.is_run, it.rewards) for it in logs.episodes] == [
        (3, False, None),
        (30, True, None),
    ]
    with pytest.raises(InputError, match="not like that of"):
        read_logs([tmp_path / "log.csv", tmp_path / "odd"], options)


def test_a_full_disk_is_a_warning_and_control_goes_on(tmp_path, monkeypatch):
    full = Path("/dev/full")
    monkeypatch.setattr(run_recorder, "_new_file", lambda _: (full, full.open("w")))
    rig, recorder = recording(tmp_path)
    rig.started().run(1.0, 2.0)
    while recorder.problem is None:
        time.sleep(0.01)
    rig.run(3.0)
    assert rig.values == [1, 2, 3] and "No space left" in status_of(rig.controller).message
