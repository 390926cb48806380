"""A bag is sampled as the live node would have seen it."""

import math

import numpy as np
import pytest
from bag_writer import (
    JOINT_ROBOT,
    array,
    clock,
    joint_run,
    joint_state,
    message,
    number,
    read,
    twist,
    write_bag,
)

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.sampler import Sampler
from beamplan_ros.errors import InputError

SECOND_TOPIC = {
    "inputs.gauge.topic": "/gauge",
    "inputs.gauge.type": "std_msgs/msg/Float64",
    "inputs.gauge.signals.level": "data",
    "state": ["hip", "knee", "level"],
}


@pytest.fixture
def sample(tmp_path):
    return lambda events, *given, **more: read(write_bag(tmp_path / "bag", events), *given, **more)


def hips(logs):
    return [episode.states[:, 0].tolist() for episode in logs.episodes]


def states_at(times):
    return [(t, "/joint_states", joint_state(hip=k, knee=-k)) for k, t in enumerate(times)]


@pytest.mark.parametrize("seed", range(10))
def test_a_bag_gives_the_live_samplers_states_and_rewards(sample, seed):
    random = np.random.default_rng(seed)
    formulas = {"state": ["cos(hip)", "knee * level"], "reward.expression": "level - forward**2"}
    parameters = {**JOINT_ROBOT, **SECOND_TOPIC, **formulas}
    joint_times, gauge_times = np.cumsum(random.uniform(0.005, [[0.06], [0.04]], (2, 200)), axis=1)
    events = [(t, "/gauge", number(random.normal())) for t in [0, *gauge_times]]
    for time in [0, *joint_times[joint_times < gauge_times[-1]]]:
        values = {"hip": random.normal(), "knee": random.normal()}
        events.append((time, "/joint_states", joint_state(**values, stamp=random.integers(99))))
    (episode,) = sample([(0, "/cmd_vel", twist(0.5)), *events], parameters).episodes

    mapping = Mapping.from_parameters(parameters)
    sampler, sources = Sampler(mapping, 2), {source.topic: source for source in mapping.inputs}
    events.sort(key=lambda event: event[0], reverse=True)
    assert len(episode) > 30
    for tick in range(len(episode)):
        while events and events[-1][0] <= tick / 10:
            _, topic, content = events.pop()
            sampler.receive(sources[topic], content, 0)
        live = sampler.sample()
        assert episode.states[tick] == pytest.approx(live.state, rel=1e-6)
        assert episode.rewards[tick] == pytest.approx(sampler.take_reward(live, [0.5]), rel=1e-6)


@pytest.mark.parametrize("latency", [0.0, 0.001, 0.07])
def test_jitter_neither_repeats_nor_skips_a_state_and_each_gets_its_answer(sample, latency):
    times = np.arange(100) / 10 + np.random.default_rng(0).uniform(0, 0.02, 100)
    answers = [(time + latency, "/cmd_vel", twist(100 + k)) for k, time in enumerate(times)]
    (episode,) = sample(states_at(times) + answers).episodes
    assert np.c_[episode.states[:, 0], episode.actions].tolist() == [
        [k, 100 + k] for k in range(100)
    ]


def test_with_fast_states_a_command_is_paired_with_the_state_just_before_it(sample):
    commands = [(0.075 + k / 10, "/cmd_vel", twist(k)) for k in range(9)]
    (episode,) = sample(states_at(np.arange(90) / 100) + commands).episodes
    assert episode.states[:, 0].tolist() == [7 + 10 * k for k in range(9)]
    assert episode.actions[:, 0].tolist() == list(range(9))


def test_one_lost_message_is_held_over_and_a_gap_splits(sample):
    events = joint_run()
    events[10] = (0.5, "/joint_states", joint_state(hip=math.nan, knee=0))
    logs = sample(events[:20] + events[40:])
    assert hips(logs) == [[0, 1, 2, 3, 4, 4, 6, 7, 8, 9], list(range(20, 30))]
    assert not any(episode.terminal for episode in logs.episodes)
    assert "Dropped 1 messages. /joint_states: 'position[hip]' is NaN." in logs.notes


def test_a_gap_in_any_one_topic_splits(sample):
    gauge = [(k / 100, "/gauge", number(0)) for k in range(300) if not 100 < k < 200]
    logs = sample(joint_run() + gauge, **SECOND_TOPIC)
    assert hips(logs) == [list(range(11)), list(range(20, 30))]


def test_a_clock_that_leaps_by_years_costs_no_memory(sample):
    assert hips(sample(joint_run(3) + joint_run(3, start=3e8))) == [[0, 1, 2]] * 2


def test_a_signal_older_than_state_timeout_is_not_used(sample):
    gauge = [(k, "/gauge", number(0)) for k in range(4)]
    logs = sample(joint_run() + gauge, **SECOND_TOPIC, state_timeout=0.25)
    assert hips(logs) == [[0, 1, 2], [10, 11, 12], [20, 21, 22]]


@pytest.mark.parametrize(
    ("timeout", "first", "expected"),
    [(None, 2, [5] * 6 + [7] * 2), (0.3, 2, [5] * 4 + [0, 0, 7, 7])],
)
def test_a_command_is_held_until_the_next_or_its_time_out(sample, timeout, first, expected):
    commands = [(0.21, "/cmd_vel", twist(5)), (0.81, "/cmd_vel", twist(7))]
    logs = sample(states_at(np.arange(10) / 10) + commands, **{"command.timeout": timeout})
    assert (hips(logs)[0][0], logs.episodes[0].actions[:, 0].tolist()) == (first, expected)
    assert "Dropped 2 of 10 steps: no command had come yet." in logs.notes


@pytest.mark.parametrize("offset", [-0.0002, 0.0002])
def test_rewards_and_resets_find_their_step_in_whichever_order_they_were_recorded(sample, offset):
    events = [(0.5 + offset, "/robot/reset", message("std_msgs/Empty"))]
    for k in range(10):
        events += [(k / 10, "/robot/state", array(k)), (k / 10 + 0.02, "/robot/command", array(k))]
        events += [((k + 1) / 10 + offset, "/robot/reward", number(k))]
    logs = sample(events, {})
    assert hips(logs) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    assert [episode.rewards.tolist() for episode in logs.episodes] == hips(logs)


@pytest.mark.parametrize(
    ("how", "steps", "expected"),
    [
        ("sum", range(5), [3, 4, 5, 6, 7]),
        ("mean", range(5), [1.5, 2, 2.5, 3, 3.5]),
        ("last", [1, 3], [3, 3, 3, 5, 5]),
        ("sum", [3], [0, 0, 0, 6, 0]),
        ("sum", range(4), [3, 4, 5, 6, 6]),
    ],
)
def test_rewards_are_combined_and_silence_is_zero_only_among_sparse_ones(
    sample, how, steps, expected
):
    rewards = [(k / 10 + 0.03, "/reward", number(1)) for k in steps]
    rewards += [(k / 10 + 0.06, "/reward", number(k + 2)) for k in steps]
    logs = sample(joint_run(5) + rewards, **{"reward.combine": how})
    assert logs.episodes[0].rewards.tolist() == expected


def test_an_episode_ends_at_the_first_tick_where_its_end_is_true(sample):
    formulas = {"episode_end": "3 <= hip <= 5", "reward.expression": "-100 if hip == 3 else 1"}
    logs = sample(joint_run(9), **formulas)
    assert hips(logs) == [[0, 1, 2, 3], [6, 7, 8]]
    assert [(it.terminal, it.rewards[-1]) for it in logs.episodes] == [(True, -100), (False, 1)]


def test_steps_whose_expression_is_not_finite_are_dropped_by_name(sample, tmp_path):
    assert hips(sample(joint_run(6), state=["hip", "1 / (hip - 2)"])) == [[0, 1], [3, 4, 5]]
    with pytest.raises(InputError, match=r"No episode.*'sqrt\(knee - 1\)' is not finite"):
        read(tmp_path / "bag", state=["sqrt(knee - 1)"])


def test_with_use_sim_time_ticks_follow_the_bags_clock(sample, tmp_path):
    events = joint_run() + [(k / 10, "/clock", clock(k / 20)) for k in range(30)]
    assert hips(sample(events, use_sim_time=True)) == [list(range(0, 30, 2))]
    assert "0.50 of real time" in read(tmp_path / "bag").notes[0]


def test_a_mapping_that_could_not_run_live_reads_no_bag(sample):
    events = [(k / 10, topic, array(k, k)) for k in range(3) for topic in ("/state", "/command")]
    with pytest.raises(InputError, match="part of an array"):
        sample(events, {"state": ["state_0"]})
