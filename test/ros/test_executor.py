import pytest

from beamplan_ros.ros.executor import waited_ns


@pytest.mark.parametrize(
    ("middleware", "received", "sent", "waited"),
    [
        ("rmw_fastrtps_cpp", 970, 1, 30),
        ("rmw_cyclonedds_cpp", 0, 970, 30),  # Humble
        ("rmw_cyclonedds_cpp", 1000, 970, 30),  # Jazzy: the time of taking.
        ("rmw_cyclonedds_cpp", 1000, 1, 50),  # The sender's clock is behind,
        ("rmw_cyclonedds_cpp", 1000, 9999, 0),  # or ahead.
    ],
)
def test_a_messages_wait_is_known_under_each_middleware(middleware, received, sent, waited):
    info = {"received_timestamp": received, "source_timestamp": sent}
    assert waited_ns(info, middleware, now_ns=1000, busy_ns=50) == waited
