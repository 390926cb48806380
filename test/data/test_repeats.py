import numpy as np
import pytest

from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs

TICKS = np.arange(601)
WALK = np.random.default_rng(0).normal(size=601).cumsum()


def notes_on(folder, values, rate=None, time="time"):
    rows = np.c_[TICKS / 10, values, WALK, TICKS]
    np.savetxt(folder / "log.csv", rows, "%.6f", ",", header=f"{time},slow,fast,u", comments="")
    columns = Columns(state=("slow", "fast"), action=("u",))
    notes = read_logs([folder], ReadOptions(columns=columns, rate=rate)).notes
    return " ".join(note for note in notes if "Repeated" in note)


@pytest.mark.parametrize("rate", [5, 3, 7, 1])
def test_a_slower_sensor_is_named_with_the_rate_that_ends_the_repeats(tmp_path, rate):
    held = WALK[TICKS * rate // 10]
    note = notes_on(tmp_path, held)
    assert note.startswith("Repeated values: slow. ")
    advised = float(note.partition("--rate ")[2].partition(",")[0])
    assert advised == pytest.approx(rate, rel=0.01)
    assert notes_on(tmp_path, held, advised) == ""


def test_rows_with_no_time_cannot_be_given_a_lower_rate(tmp_path):
    assert "keep only the rows" in notes_on(tmp_path, WALK[TICKS // 2], 10, time="row")


@pytest.mark.parametrize(
    "values",
    [WALK, np.round(WALK / 2), np.round(WALK), WALK[TICKS * (TICKS % 100 < 50)], TICKS // 5 % 2],
    ids=["moving", "coarse", "less coarse", "pausing", "a flag"],
)
def test_other_repeats_are_no_slow_sensor(tmp_path, values):
    assert notes_on(tmp_path, values) == ""
