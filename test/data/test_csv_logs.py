import re

import numpy as np
import pytest

from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError

HEADER = "time,joint angle,speed,torque\n"
ROWS = [f"{k / 100},{k + 0.5},{-k - 0.25},{k + 0.125}\n" for k in range(20)]
CLEAN = HEADER + "".join(ROWS)
STATES = [[k + 0.5, -k - 0.25] for k in range(20)]
COLUMNS = {"time": "time", "state": ("joint angle", "speed"), "action": ("torque",)}


@pytest.fixture
def read(tmp_path):
    def read(text, rate=None, **columns):
        path = tmp_path / "log.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs([path], ReadOptions(columns=Columns(**{**COLUMNS, **columns}), rate=rate))

    return read


def with_row(index, row):
    return HEADER + "".join([*ROWS[:index], row, *ROWS[index + 1 :]])


def retimed(name, stamp):
    rows = (stamp(k) + row[row.index(",") :] for k, row in enumerate(ROWS))
    return HEADER.replace("time", name) + "".join(rows)


def lined_up(text):
    return "".join("".join(f"{it:>14}" for it in row.split(",")) + "\n" for row in text.split("\n"))


FORMS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "lined up": lined_up(CLEAN),
    "lined up, with decimal commas": lined_up(CLEAN).replace(".", ","),
    "lined up, below a title": "Run 7 of the left arm by night\n" + lined_up(CLEAN),
    "numpy's spaces": "# " + CLEAN.replace(" ", "_").replace(",", " "),
    "spaces and quotes": CLEAN.replace("joint angle", '"joint angle"').replace(",", " "),
    "spaces around commas": CLEAN.replace(",", " , "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles": 'Run 7, 5" arm, left side, by night, again\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n", 5) + "\n \n",
    "case and spaces": CLEAN.replace(HEADER, " Time , Joint_Angle,SPEED, Torque \n"),
    "full-width letters": CLEAN.replace("speed", "\uff53peed"),
    "a row of units": CLEAN.replace(HEADER, HEADER + "s,rad,rad/s,Nm\n"),
    "trailing commas": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "numpy's header": "# " + CLEAN,
    "other columns": CLEAN.replace("\n", ",n\xe9e\n").encode("latin-1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_clean_result(read, form):
    logs = read(FORMS[form])
    (episode,) = logs.episodes
    assert episode.states.tolist() == STATES
    assert episode.actions.tolist() == [[k + 0.125] for k in range(20)]
    assert (logs.time_step, logs.has_reward) == (0.01, False)


@pytest.mark.parametrize(
    ("name", "stamp"),
    [
        ("Time (ms)", lambda k: str(10 * k)),
        ("timestamp_ns", lambda k: str(1_700_000_000 * 10**9 + 10**7 * k)),
        ("t", lambda k: f"{1.7e9 + k / 100:.3f}"),
        ("time", lambda k: f"2025-01-02T03:04:05.{k:02}Z"),
    ],
)
def test_a_time_column_is_found_with_its_unit(read, name, stamp):
    logs = read(retimed(name, stamp), time=None)
    assert (logs.time_step, logs.episodes[0].states.tolist()) == (0.01, STATES)


def test_without_a_time_column_each_row_is_a_step(read):
    text = retimed("index", str)
    assert (read(text, time=None).steps, read(text, time=None).time_step) == (20, None)
    assert (read(text, 5, time=None).steps, read(text, 5, time=None).time_step) == (20, 0.2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("speed", "sped"), "no column 'speed'. Did you mean 'sped'"),
        (CLEAN.replace("\n", ",speed\n", 1), "Several columns"),
        (with_row(3, "0.03,3.5 rad,1,1\n"), "Line 5 has '3.5 rad' under 'joint angle'"),
        (with_row(3, '0.03,"1,234",1,1\n'), "Line 5 has '1,234'.*thousands"),
        (with_row(3, "0.03,3,5,1,1\n"), "Line 5 has more cells"),
        (lined_up(with_row(3, "0.03,,1,1\n")), "Line 5 has fewer cells"),
        (lined_up("".join(ROWS)), "no header"),
        (CLEAN.replace(".", ","), "more cells|equal rows"),
        (retimed("time", lambda k: str(10 * k)), "may not be seconds"),
        (retimed("time", lambda k: str(k // 5)), "time repeats"),
        (HEADER + "".join(reversed(ROWS)), "oldest first"),
        ("".join(ROWS), "no header"),
        (HEADER, "no rows"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda text: str(text)[:30],
)
def test_an_ambiguous_table_names_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("cell", ["", "NaN", "inf"])
def test_a_row_with_a_hole_is_dropped_and_no_transition_spans_it(read, cell):
    logs = read(with_row(8, f"0.08,1,{cell},1\n"))
    assert [episode.states.tolist() for episode in logs.episodes] == [STATES[:8], STATES[9:]]
    assert any("line 10 under 'speed'" in note for note in logs.notes)


def test_a_lined_up_table_that_was_cut_short_loses_only_its_last_row(read):
    assert read(lined_up(CLEAN).rstrip()[:-14]).episodes[0].states.tolist() == STATES[:-1]


def test_the_columns_of_a_lined_up_table_are_listed_with_their_units(read):
    text = "Run 7 of the left arm\nt (s) angle [rad] speed torque\n" + lined_up("".join(ROWS))
    with pytest.raises(InputError, match=r"It has: t \(s\), angle \[rad\], speed, torque\."):
        read(text, state=(), action=(), time=None)


def test_a_time_that_starts_again_starts_an_episode(read):
    assert [episode.states.tolist() for episode in read(CLEAN + CLEAN).episodes] == [STATES] * 2


def test_a_lower_rate_keeps_each_action_with_its_own_row(read):
    (episode,) = read(CLEAN, rate=40).episodes
    assert (episode.states[:, 0] - 0.5).tolist() == [0, 2, 5, 7, 10, 12, 15, 17]
    assert (episode.actions[:, 0] - 0.125).tolist() == [0, 2, 5, 7, 10, 12, 15, 17]


def test_tables_of_different_rates_are_sampled_at_the_slowest(tmp_path):
    (tmp_path / "fast.csv").write_text(CLEAN)
    (tmp_path / "slow.csv").write_text(HEADER + "".join(ROWS[::2]))
    logs = read_logs([tmp_path], ReadOptions(columns=Columns(**COLUMNS)))
    assert [episode.states.tolist() for episode in logs.episodes] == [STATES[::2]] * 2


def test_states_and_rewards_may_be_expressions_over_columns(read):
    (episode,) = read(CLEAN, state=("cos(speed)",), reward="speed + torque").episodes
    assert episode.states[:, 0] == pytest.approx(np.cos(np.array(STATES)[:, 1]))
    assert episode.rewards.tolist() == [-0.125] * 20
