"""Simulated robots as Gymnasium tasks, for the demos and the tests."""

# By the name that `env` takes: the module and the class.
ROBOTS = {
    "beamplan/Turtlebot-v0": "base:Turtlebot",
    "beamplan/Navigation-v0": "base:Navigation",
    "beamplan/Arm-v0": "arm:Arm",
}


def register_robots() -> None:
    import gymnasium

    for name in ROBOTS.keys() - gymnasium.registry.keys():
        gymnasium.register(name, f"{__package__}.{ROBOTS[name]}")
