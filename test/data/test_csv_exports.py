"""Tables as tools export them: their times, their episodes, and their topics."""

import numpy as np
import pytest

from beamplan_ros.cli.logs import split_names
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError

STEPS = list(range(20))


@pytest.fixture
def write(tmp_path):
    def write(header, rows, name="log"):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n")

    return write


@pytest.fixture
def read(tmp_path):
    def read(state="x", action="u", rate=None, **more):
        columns = Columns(state=split_names(state), action=split_names(action), **more)
        return read_logs([tmp_path], ReadOptions(columns=columns, rate=rate))

    return read


def paired(logs):
    """Each episode's first state value, which every value of its action must equal."""
    for episode in logs.episodes:
        assert (episode.actions == episode.states[:, :1]).all()
    return [episode.states[:, 0].tolist() for episode in logs.episodes]


@pytest.mark.parametrize(
    ("name", "first", "step", "rate", "seconds"),
    [
        ("%time", 1_650_000_000 * 10**9, 25 * 10**6, None, 0.025),
        ("time", 0, 2, None, 2),
        ("time", 0, 2, 0.5, 2),
        ("time", 0.5, 20, None, 20),
        ("time", 1_650_000_000, 50, None, 50),
    ],
)
def test_a_time_is_in_seconds_unless_it_cannot_be(write, read, name, first, step, rate, seconds):
    write(f"{name},x,u", ((first + k * step, k, k) for k in STEPS))
    assert (paired(read(rate=rate)), read(rate=rate).time_step) == ([STEPS], seconds)


@pytest.mark.parametrize(
    ("first", "step", "rate", "unit"),
    [(70, 1, 1000, "ms"), (16 * 10**11, 1, None, "ms"), (17 * 10**8, 1000, 1000, "us")],
)
def test_a_time_in_doubt_is_asked_for(write, read, first, step, rate, unit):
    write("time,x,u", ((first + k * step, k, k) for k in STEPS))
    with pytest.raises(InputError, match="--time-unit"):
        read(rate=rate)
    logs = read(rate=rate, time_unit=unit)
    assert (paired(logs), logs.time_step) == ([STEPS], 0.001)


@pytest.mark.parametrize("time", [None, lambda k: k / 10, lambda k: k % 4 / 10])
@pytest.mark.parametrize(
    ("column", "cell", "endings"),
    [
        ("Episode", lambda k: k // 4, 0),
        ("episode_id", lambda k: "" if k % 4 else f"run {k}", 0),
        ("truncated", lambda k: k % 4 == 3, 0),
        ("terminated", lambda k: "yes" if k % 4 == 3 else "no", 5),
        ("done", lambda k: 1 if k % 4 == 3 else "", 0),
    ],
)
def test_episode_and_end_columns_split(write, read, time, column, cell, endings):
    write(
        f"{'t' if time else 'row'},x,u,{column}", (((time or int)(k), k, k, cell(k)) for k in STEPS)
    )
    logs = read()
    assert paired(logs) == np.reshape(STEPS, (5, 4)).tolist()
    assert sum(episode.terminal for episode in logs.episodes) == endings


def test_an_ending_on_a_row_with_no_action_goes_to_the_step_before(write, read):
    write("x,u,terminal", ((k, "", 1) if k % 10 == 9 else (k, k, 0) for k in STEPS))
    assert [(len(episode), episode.terminal) for episode in read().episodes] == [(9, True)] * 2


def test_another_column_may_name_the_episode_and_a_setting_is_no_flag(write, read):
    write("x,u,trial,timeout", ((k, k, "ab"[k // 10], 0.5) for k in STEPS))
    assert paired(read()) == [STEPS]
    assert paired(read(episode="trial")) == [STEPS[:10], STEPS[10:]]


def test_names_with_dots_slashes_and_brackets_may_stand_in_expressions(write, read):
    write('t,pose.x,/imu/rate,"m[0,1]",u[0]', ((k / 10, k, 2, 3, k) for k in STEPS))
    logs = read("pose.x * /imu/rate / 2,m[0,1] + Pose.X", "u[0]")
    assert logs.episodes[0].states.tolist() == [[k, k + 3] for k in STEPS]


def test_a_quaternion_in_four_columns_gives_its_angle(write, read):
    write("t,q.x,q.y,q.z,q.w,u", ((k / 10, 0, 0, np.sin(k / 20), np.cos(k / 20), k) for k in STEPS))
    (episode,) = read("yaw(q.x,q.y,q.z,q.w)").episodes
    assert episode.states[:, 0] == pytest.approx(np.array(STEPS) / 10)


def test_an_infinite_cell_may_enter_an_expression(write, read):
    write("t,x,u", ((k / 10, "inf" if k > 5 else k, min(k, 5)) for k in STEPS))
    assert paired(read("min(x, 5)")) == [[min(k, 5) for k in STEPS]]


def topic_rows(first=0):
    """The columns are time, x, u, v, r and done."""
    for k in STEPS:
        yield k / 10, first + k, "", "", "", ""
        yield k / 10 + 0.01, "", first + k, "", "", ""
        yield k / 10 + 0.011, "", "", first + k, "", ""
        yield k / 10 + 0.05, "", "", "", k, int(k == 11)


def test_a_row_for_each_message_is_held_as_a_bag_is(write, read):
    write("__time,x,u,v,r,terminated", topic_rows())
    logs = read(action="u,v", reward="r")
    assert paired(logs) == [it.rewards.tolist() for it in logs.episodes] == [STEPS[:12], STEPS[12:]]
    assert [episode.terminal for episode in logs.episodes] == [True, False]


def test_sparse_rows_whose_time_starts_again_start_an_episode(write, read):
    write("__time,x,u,v,r,other", [*topic_rows(), *topic_rows(20)])
    assert paired(read()) == [STEPS, [20 + k for k in STEPS]]


def test_a_few_rows_of_another_topic_are_no_holes(write, read):
    rows = [(k / 10, k, k, "") for k in STEPS] + [(k + 0.25, "", "", 12) for k in (0, 0.5, 1)]
    write("time,x,u,battery", sorted(rows, key=lambda row: row[0]))
    assert paired(read()) == [STEPS]


def test_a_file_for_each_topic_is_joined_by_time(write, read):
    start = 1_650_000_000 * 10**9
    write("%time,field.data", ((start + k * 10**8, k) for k in STEPS), "height")
    write("%time,field.data", ((start + k * 10**8 + 10**6, k) for k in STEPS), "thrust")
    write("", [], "silent")
    logs = read("2 * height.field.data / 2", "thrust/field.data")
    assert (paired(logs), logs.time_step) == ([STEPS], 0.1)
    assert any("silent.csv" in note for note in logs.notes)


@pytest.mark.parametrize(
    ("header", "times", "cause"),
    [
        ("time,x,u0", np.arange(20) / 10, "no column 'u'"),
        ("row,u", np.arange(19), "no time to join by.*20 in a.csv, 19 in b.csv"),
        ("time,u", np.arange(20) / 10 - 50, "do not overlap"),
        ("time,u", np.arange(20) % 10 / 10, "goes back on line 12 of b.csv"),
    ],
)
def test_files_that_cannot_be_joined_say_why(write, read, header, times, cause):
    write("time,x", ((k / 10, k) for k in STEPS), "a")
    write(header, ((time, 1) for time in times), "b")
    with pytest.raises(InputError, match=cause):
        read()


@pytest.mark.parametrize(
    ("headers", "time", "time_step"),
    [
        (["time", "x", "u"], None, 0.1),
        (["time", "x,u"], None, 0.1),
        (["x", "time,u"], None, 0.1),
        (["time,x", "time,u", "v"], None, 0.1),
        (["clock", "x", "u"], "clock", 0.1),
        (["clock,x", "u"], "clock", 0.1),
        (["x", "u"], None, None),
    ],
)
def test_files_of_equal_length_are_joined_by_row(write, read, headers, time, time_step):
    for place, header in enumerate(headers):
        names = header.split(",")
        write(header, ([k if len(it) == 1 else k / 10 for it in names] for k in STEPS), place)
    logs = read(action="u,v" if "v" in headers else "u", time=time)
    assert (paired(logs), logs.time_step) == ([STEPS], time_step)


def test_end_flags_and_decimal_commas_in_files_of_one_column_are_read(write, read):
    write("time", ([f"{k / 10}".replace(".", ",")] for k in STEPS), "time")
    write("x,u", ((k, k) for k in STEPS))
    write("terminated", ([k == 9] for k in STEPS), "ends")
    assert (paired(read()), read().time_step) == ([STEPS[:10], STEPS[10:]], 0.1)


def test_a_cell_of_text_that_shortens_its_file_is_named(write, read):
    write("time,x", ((k / 10, k) for k in STEPS), "a")
    write("u", (["#DIV/0!" if k == 3 else k] for k in STEPS), "b")
    with pytest.raises(InputError, match=r"Line 5 of b\.csv has no plain number"):
        read()


def test_a_file_with_no_time_is_not_joined_to_two_different_times(write, read):
    write("time,x", ((k / 10, k) for k in STEPS), "a")
    write("time,u", ((k / 5, k) for k in STEPS), "b")
    write("v", ([k] for k in STEPS), "c")
    with pytest.raises(InputError, match=r"a\.csv and b\.csv have different ones"):
        read(action="u,v")


def test_a_column_in_two_files_must_be_chosen(write, read):
    for name, column in (("a", "x"), ("b", "x"), ("c", "u")):
        write(f"time,{column}", ((k / 10, -1 if name == "a" else k) for k in STEPS), name)
    with pytest.raises(InputError, match=r"'x' is a column of a\.csv, b\.csv.*'a\.x'"):
        read()
    assert paired(read("b.x")) == [STEPS]


def test_rows_with_words_in_them_are_no_header(write, read):
    write("3,map,0.5", ((k, "map", 0.5) for k in STEPS))
    with pytest.raises(InputError, match="no header"):
        read()
