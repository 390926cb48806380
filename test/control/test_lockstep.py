"""Every order in which a waiting simulator's messages can be taken gives the same commands."""

from types import SimpleNamespace

import pytest
from control_rig import MS, PERIOD_MS, TWO_INPUTS, Rig
from toys import random_model

from beamplan_ros.control.clocks import RepeatFilter


class Lockstep(Rig):
    """Its first state is 1, at the time 0, and it has commanded once."""

    def __init__(self, **values):
        super().__init__(search_ms=0, lockstep=True, **values)
        self.repeats = RepeatFilter()
        self.inputs = self.controller.configuration.mapping.inputs
        self.now_ms = 0
        for index in range(len(self.inputs)):
            self.take(index, (1.0, 1))
        self.controller.activate()
        self.controller.advance()

    def step_clock(self, sent):
        self.now_ms += PERIOD_MS
        self.repeats.hear_clock(self.now_ms * MS, sent)
        self.controller.advance()

    def take(self, index, *batch):
        """Each message is its value, and when it was sent."""
        source = self.inputs[index]
        for value, sent in batch:
            message = SimpleNamespace(data=value if source.signals else [value])
            if not self.repeats.is_overtaken(source, message, sent, self.now_ms * MS):
                self.controller.receive_state(source, message, self.now_ms * MS)
        self.controller.advance()
        self.controller.advance()


def test_a_repeated_state_that_the_next_clock_overtakes_begins_no_tick():
    rig = Lockstep()
    rig.step_clock(sent=3)
    rig.take(0, (1.0, 2))
    rig.take(0, (2.0, 4))
    assert rig.values == [1.0, 2.0]


def test_nor_does_one_that_is_taken_before_the_filter_has_heard_that_clock():
    rig = Lockstep()
    rig.now_ms += PERIOD_MS
    rig.take(0, (1.0, 2))
    assert rig.values == [1.0]


@pytest.mark.parametrize(("state", "sent"), [(1.0, 4), (1.0, 0), (2.0, 2)])
def test_a_robot_may_stand_still_or_send_its_new_state_before_its_clock(state, sent):
    rig = Lockstep()
    rig.step_clock(sent=3)
    rig.take(0, (state, sent))
    assert rig.values == [1.0, state]


def test_a_state_that_overtakes_its_clock_is_followed_once_it_is_repeated():
    rig = Lockstep()
    rig.take(0, (2.0, 3))
    rig.step_clock(sent=2)
    assert rig.values == [1.0]
    rig.take(0, (2.0, 5))
    assert rig.values == [1.0, 2.0]


def test_a_repeat_of_one_input_does_not_stand_for_its_next_message():
    info = random_model(state_dim=2, width=4).info
    rig = Lockstep(info=info, outside_training="warn", **TWO_INPUTS)
    rig.take(1, (1.0, 2))
    rig.step_clock(sent=3)
    rig.take(0, (2.0, 4))
    rig.take(1, (2.0, 5))
    assert [it.state.tolist() for it in rig.situations] == [[1.0, 1.0], [2.0, 2.0]]


def test_after_a_clock_that_skipped_steps_a_tick_still_waits_for_its_state():
    rig = Lockstep(state_timeout=5.0, horizon=30)
    rig.now_ms += 20 * PERIOD_MS
    rig.take(0, (2.0, 2))
    rig.step_clock(sent=3)
    rig.take(0, (3.0, 4))
    assert rig.values == [1.0, 2.0, 3.0]
