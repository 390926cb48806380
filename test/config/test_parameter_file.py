from pathlib import Path

import pytest

from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.errors import InputError

CONFIGS = sorted((Path(__file__).parents[2] / "config").glob("*.yaml"))
START = "/**:\n  ros__parameters:\n"
TRICKY = (
    START
    + """\
    small: 1e-3
    whole: 20
    endless: -.inf
    bare: y
    quoted: "y"
    names: ["x", "y"]
    switch: Off
    nested: {y: position, deeper: {path: "velocity[a]"}}
    folded: >
      a +
      b
"""
)


def written(tmp_path, content):
    path = tmp_path / "robot.yaml"
    path.write_bytes(content.encode())
    return path


@pytest.mark.parametrize("text", [TRICKY, *(path.read_text() for path in CONFIGS)], ids=len)
def test_a_file_reads_as_it_does_in_ros(tmp_path, text):
    rclpy = pytest.importorskip("rclpy")
    from beamplan_ros.ros.local_launch import private_domain

    path, context = written(tmp_path, text), rclpy.Context()
    with private_domain():
        rclpy.init(args=["--ros-args", "--params-file", str(path)], context=context)
        node = rclpy.create_node(
            "beamplan", context=context, automatically_declare_parameters_from_overrides=True
        )
        theirs = {name: it.value for name, it in node.get_parameters_by_prefix("").items()}
        node.destroy_node()
        context.shutdown()
    ours = read_parameters(path)
    assert ours.keys() == theirs.keys() - {"use_sim_time", "start_type_description_service"}
    assert {key: repr(ours[key]) for key in ours} == {key: repr(theirs[key]) for key in ours}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean = read_parameters(written(tmp_path, TRICKY))
    assert read_parameters(written(tmp_path, "\ufeff" + TRICKY.replace("\n", "\r\n"))) == clean


def test_other_nodes_sections_are_left_alone(tmp_path):
    text = "amcl:\n  ros__parameters: {a: 1}\nrobot1:\n  beamplan:\n    ros__parameters: {b: 2}\n"
    assert read_parameters(written(tmp_path, text)) == {"b": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (START + "    state: [x, y]", "y as True"),
        (START + "    action_min: [0, 1.5]", "decimal point"),
        (START + "    inputs: [{topic: a}]", "no maps or lists inside a list"),
        (START + "    a: 1\n    a: 2", "Line 4: 'a' is given twice"),
        (START + "    a: &one 1\n    b: *one", "aliases"),
        (START + "\ta: 1", "not valid YAML.*line 3"),
        (START + "    a: 1\n" + "#" * 300_000, "at most"),
        ("control_rate: 10", "ros__parameters"),
        ("planner:\n  ros__parameters: {a: 1}", "no parameters for the planner"),
        ("", "starts with"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_file_that_ros_would_not_read_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_parameters(written(tmp_path, text))


@pytest.mark.parametrize("opening", ["[", "{a: "])
def test_a_file_nested_past_the_limit_is_refused(tmp_path, opening):
    (tmp_path / "deep.yaml").write_text(f"{START}    state: {opening * 50_000}")
    with pytest.raises(InputError, match="nested 32 deep at most"):
        read_parameters(tmp_path / "deep.yaml")


@pytest.mark.parametrize(
    ("first", "second", "is_one_robot"),
    [
        ("/r1/beamplan", "/r2/beamplan", False),
        ("/r1/**", "/r2/**", False),
        ("beamplan", "/r2/beamplan", False),
        ("/r1/**", "/r1/beamplan", True),
        ("/**", "/r1/beamplan", True),
    ],
)
def test_two_robots_sections_are_not_merged(tmp_path, first, second, is_one_robot):
    path = tmp_path / "robots.yaml"
    section = "{}:\n  ros__parameters:\n    {}: 1\n"
    path.write_text(section.format(first, "seed") + section.format(second, "horizon"))
    if is_one_robot:
        assert read_parameters(path) == {"seed": 1, "horizon": 1}
    else:
        with pytest.raises(InputError, match="several robots"):
            read_parameters(path)
