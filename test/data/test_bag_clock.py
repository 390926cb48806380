"""Clocks that start again, and clocks that give many messages one stamp."""

import random

import pytest
from bag_writer import clock, joint_state, number, read, twist, write_bag


def loop(steps, start=0.0, period=0.1, first=0):
    """At each step the hip is at its number, and the command that answers repeats that."""
    for k in range(steps):
        yield start + k * period, "/joint_states", joint_state(hip=first + k, knee=0)
        yield start + (k + 0.1) * period, "/cmd_vel", twist(first + k)


def coarsely(events, tick=0.1):
    return [(int(time / tick + 1e-6) * tick, *rest) for time, *rest in events]


@pytest.fixture(params=["mcap", "sqlite3"])
def sample(tmp_path, request):
    def sample(events, **more):
        return read(write_bag(tmp_path / "bag", events, request.param, sort=False), **more)

    return sample


def hips(logs):
    """Each episode's states, which must also be its actions."""
    states = [episode.states[:, 0].tolist() for episode in logs.episodes]
    assert [episode.actions[:, 0].tolist() for episode in logs.episodes] == states
    return states


RUNS = [range(0, 12), range(100, 106), range(200, 220)]


@pytest.mark.parametrize("has_clock", [False, True])
@pytest.mark.parametrize("use_sim_time", [False, True])
def test_a_recorders_clock_that_starts_again_starts_an_episode(sample, has_clock, use_sim_time):
    events = []
    for run in RUNS:
        for time, topic, content in loop(len(run), start=run[0] / 9000, first=run[0]):
            events += [(time, "/clock", clock(time))] * has_clock + [(time, topic, content)]
    assert hips(sample(events, use_sim_time=use_sim_time)) == list(map(list, RUNS))


@pytest.mark.parametrize("lag", [-0.0003, 0.0003])
@pytest.mark.parametrize("use_sim_time", [False, True])
def test_a_simulators_reset_is_found_at_its_step_in_real_time(sample, lag, use_sim_time):
    events, start = [], 1.0
    for run in RUNS:
        events += loop(len(run), start, first=run[0])
        events += [(start + k / 10 + lag, "/clock", clock(k / 10)) for k in range(len(run))]
        start += len(run) / 10
    events.sort(key=lambda event: event[0])
    assert hips(sample(events, use_sim_time=use_sim_time)) == list(map(list, RUNS))


def test_no_command_is_held_into_the_next_run(sample):
    second = [event for event in loop(8, first=50) if event[1] != "/cmd_vel" or event[0] > 0.3]
    assert hips(sample([*loop(9), *second])) == [list(range(9)), list(range(53, 58))]


@pytest.mark.parametrize("order", ["by topic", "shuffled", "one late"])
def test_a_file_that_is_merely_out_of_order_is_one_run(sample, order):
    events = list(loop(40))
    if order == "by topic":
        events.sort(key=lambda event: event[1])
    elif order == "shuffled":
        random.Random(0).shuffle(events)
    else:
        events.insert(50, events.pop(20))
    assert hips(sample(events)) == [list(range(40))]


@pytest.mark.parametrize("start", [0.0, 0.04, 0.0799])
@pytest.mark.parametrize(("rate", "stride"), [(50.0, 1), (10.0, 5)])
def test_the_files_order_pairs_a_loop_that_is_faster_than_the_clock(sample, start, rate, stride):
    logs = sample(coarsely(loop(101, start, period=0.02)), control_rate=rate)
    assert hips(logs) == [list(range(0, 101, stride))]


def test_a_slow_controller_is_paired_with_the_state_before_it_in_the_file(sample):
    events = coarsely(loop(100, period=0.02))
    events = [it for k, it in enumerate(events) if it[1] != "/cmd_vel" or k // 2 % 5 == 2]
    assert hips(sample(events))[0][-19:] == list(range(7, 100, 5))


def test_a_command_before_a_state_of_its_stamp_answers_the_state_before(sample):
    late = [(time + 0.09 * (topic == "/cmd_vel"), topic, it) for time, topic, it in loop(20)]
    last = (
        2.0,
        "/joint_states",
        joint_state(hip=19, knee=0),
    )  # Or the last would be a whole tick late.
    assert hips(sample([*coarsely(late), last])) == [[*range(20), 19]]


def test_rows_written_as_messages_are_paired_by_stamp_with_a_note(sample):
    logs = sample(sorted(coarsely(loop(20)), key=lambda event: event[:2]))
    assert hips(logs) == [list(range(20))]
    assert "taken as the answer" in logs.notes[0]


def test_a_reward_after_a_command_of_its_stamp_is_that_commands(sample):
    events = coarsely(loop(6)) + coarsely((k / 10, "/reward", number(k)) for k in range(6))
    (episode,) = sample(sorted(events, key=lambda event: event[0])).episodes
    assert episode.rewards.tolist() == list(range(6))
