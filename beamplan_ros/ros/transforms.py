"""/tf and /tf_static, from their topics to the tree of frames. tf2_ros is not needed."""

from functools import partial
from importlib.util import find_spec

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from beamplan_ros.control.frames import Frames
from beamplan_ros.ros.inputs import Inputs
from beamplan_ros.ros.node_utils import best_effort, message_class, resolved

_DEPTH = 100  # Many publishers share each topic.
_PROFILES = {
    "tf": best_effort(_DEPTH),
    "tf_static": QoSProfile(depth=_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL),
}


def listen_to_transforms(node: Node, inputs: Inputs, frames: Frames) -> None:
    """Hear the global topics, and those in the node's namespace, as Nav2 remaps them."""
    if not find_spec("tf2_msgs"):
        frames.why_unknown = "tf2_msgs is not installed, so /tf cannot give a transform"
        return
    for name, qos in _PROFILES.items():
        topics = {resolved(node, f"/{name}"): False, resolved(node, name): True}
        for topic, namespaced in topics.items():
            handle = partial(frames.receive, static=name == "tf_static", namespaced=namespaced)
            inputs.add(message_class("tf2_msgs/msg/TFMessage"), topic, handle, qos)
