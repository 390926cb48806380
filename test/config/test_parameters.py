import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from control_rig import INFO, configuration
from hypothesis import given, settings
from hypothesis import strategies as st

from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.config.parameters import reference
from beamplan_ros.config.parameters.changes import fixed_among, values_to_restore
from beamplan_ros.config.parameters.nodes import TABLES, PlannerParameters
from beamplan_ros.config.parameters.spelling import check_names
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.errors import InputError

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "given_as", "meant"),
    [
        ("control_rate", 20, 20.0),
        ("state_timeout", "1e-3", 0.001),
        ("beam_width", 64.0, 64),
        ("action_min", "[0, 1.5]", (0.0, 1.5)),
        ("action_min", [0, 1], (0.0, 1.0)),
        ("state_max", "[.inf, 2]", (math.inf, 2.0)),
        ("state_min", None, (-math.inf,)),
        ("fallback", 0, (0.0,)),
    ],
)
def test_values_are_understood_as_ros_delivers_them(name, given_as, meant):
    value = getattr(PlannerParameters.from_values({name: given_as}), name)
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"beam_width": 1.5}, "beam_width must be a whole number from 1 to 100000, not 1.5"),
        ({"beam_width": True}, "whole number"),
        ({"control_rate": math.nan}, "must be a number"),
        ({"autostart": "no"}, "true, false or 'auto'"),
        ({"path_y": True}, "in quotes"),
        ({"fallback": "stop"}, "'hold', 'silence' or 'auto'"),
        ({"fallback": math.inf}, "finite"),
        ({"fallback": [0.0, 0.0]}, "one for each of: action_0"),
        ({"action_min": 600.0}, "leave no value for 'action_0'"),
        ({"action_min": math.inf, "action_max": math.inf}, "leave no value"),
        ({"action_rate_limit": 0.0}, "above 0"),
        ({"control_rate": 25.0}, "trained at 20 Hz"),
        ({"control_rate": 5e-324, "allow_rate_mismatch": True}, "state_timeout must be"),
        ({"delay_steps": 4}, "state_timeout must be at least 0.25"),
        ({"delay_steps": 1, "horizon": 1}, "greater than delay_steps"),
        ({"lockstep": True, "fallback": "silence"}, "needs numbers"),
        ({"path_x": "state_0", "path_y": "state0"}, "Did you mean 'state_0'"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(values, message):
    with pytest.raises(InputError, match=message):
        configuration(**values)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(PlannerParameters.rules())),
    st.one_of(
        st.booleans(),
        st.integers(-(2**63), 2**63),
        st.floats(),
        st.text(max_size=8),
        st.lists(st.floats() | st.booleans() | st.binary(max_size=1) | st.text(), max_size=2),
    ),
)
def test_any_value_gives_a_usable_period_or_an_input_error(name, value):
    try:
        period_ns = configuration(**{"allow_rate_mismatch": True, name: value}).period_ns
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert period_ns >= 1_000_000


def test_the_rate_is_the_models_unless_it_states_none():
    assert configuration(replace(INFO, time_step=0.008)).period_ns == 8_000_000
    assert configuration(replace(INFO, time_step=None), control_rate=10).period_ns == 100_000_000


@pytest.mark.parametrize(("values", "remapped"), [({"command.topic": "/arm"}, False), ({}, True)])
def test_a_planner_that_is_wired_to_a_robot_must_name_its_fallback(values, remapped):
    with pytest.raises(InputError, match="fallback must be named"):
        Configuration.from_values({"model": "pendulum", **values}, remapped=remapped)
    named = {"model": "pendulum", "fallback": 0.0, **values}
    assert not Configuration.from_values(named, remapped=remapped).autostart


def test_nothing_that_would_move_a_robot_is_guessed():
    for values, remapped in (({"state": ["state_0"]}, False), ({"fallback": 0.0}, True)):
        with pytest.raises(InputError, match="name no model"):
            Configuration.from_values(values, remapped=remapped)
    with pytest.raises(InputError, match="Set control_rate"):
        configuration(replace(INFO, time_step=None))
    with pytest.raises(InputError, match="holds positions, so fallback must be named"):
        Configuration.from_values({"model": "arm"})


def test_only_a_model_that_is_known_to_be_this_robots_is_swapped_in():
    values = read_parameters(ROOT / "config" / "turtlebot3.yaml")
    running = Configuration.from_values(values)
    unnamed = {"state_names": [f"state_{index}" for index in range(8)]}
    for lack, cause in ((unnamed, "no names for its state"), ({"time_step": None}, "no time step")):
        trained_on = replace(running.model, digest="new", info=replace(running.info, **lack))
        assert running.with_live_values(values, trained_on).model == trained_on
        other = replace(trained_on, info=replace(trained_on.info, training={}))
        with pytest.raises(InputError, match=cause):
            running.with_live_values(values, other)


def test_a_file_may_hold_a_spare_variable_but_no_misspelt_one_and_no_half_position():
    file = ROOT / "config" / "navigation.yaml"
    values = read_parameters(file)
    spare = Configuration.from_values({**values, "variables.pace": 1.0})
    spare.check_complete()
    assert spare.warnings == ["No expression reads the variable 'pace'."]
    for change, cause in (({"variables.margn": 1.0}, "mean 'margin'"), ({"path_y": ""}, "path_y")):
        with pytest.raises(InputError, match=cause):
            Configuration.from_values(values | change).check_complete()


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_a_shipped_file_can_be_loaded_into_a_running_node_in_any_namespace(path):
    values = read_parameters(path)
    assert fixed_among(values, {name: it for name, it in values.items() if name != "env"}) == []
    assert not any(str(it).startswith("/") for it in values.values())


@pytest.mark.parametrize("model", ["m" * 5000, "~no-such-user/model", "a\0b", ""])
def test_a_model_that_is_no_path_at_all_is_refused_like_any_other(model):
    with pytest.raises(InputError, match="model"):
        Configuration.from_values({"model": model})


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_shipped_files_hold_only_known_names_and_name_their_fallback(path):
    values = read_parameters(path)
    assert check_names(values) == []
    assert PlannerParameters.from_values(values).fallback != "auto"


def test_a_search_that_cannot_be_built_takes_no_unrelated_limit_back_with_it():
    proven = {"horizon": 5, "state_max": 9.0}
    refused = {"horizon": 5, "state_max": 1.0, "beam_width": 9999}
    assert values_to_restore(proven, refused, False) == {"beam_width": 256}
    refused = {"horizon": 5, "state_max": [1.0, 2.0], "model": "other"}
    assert values_to_restore(proven, refused, True) == {"model": "pendulum", "state_max": 9.0}


def test_another_nodes_name_is_let_through_but_a_misspelt_one_is_not():
    assert check_names(["wheel_radius", "env", "qos_overrides./tf.depth"]) == ["wheel_radius"]
    with pytest.raises(InputError, match="Did you mean 'inputs"):
        check_names(["input.odom.signals.heading_of_the_base"])


def test_the_reference_is_current():
    page = (ROOT / "docs" / "parameters.md").read_text()
    assert all(f"<!-- table: {table.__name__} -->" in page for table in TABLES)
    assert page == reference.updated(page), reference.__doc__


def test_no_node_loads_torch():
    nodes = ", ".join(f"beamplan_ros.ros.{it}_node" for it in ("planner", "watchdog", "simulator"))
    subprocess.run(
        [sys.executable, "-c", f"import sys, {nodes}; sys.exit('torch' in sys.modules)"], check=True
    )
