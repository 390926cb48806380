"""The controller, the real search and a simulated base in a closed loop, on the test's clock."""

import math
from types import SimpleNamespace

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import OccupancyGrid
from rclpy.time import Time
from sensor_msgs.msg import LaserScan

from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.diagnostics import has_reached, status_of
from beamplan_ros.control.frames import Anchor
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.state_machine import StateMachine
from beamplan_ros.control.stepped import LocalSearcher
from beamplan_ros.control.worker.process import search_for
from beamplan_ros.control.worker.protocol import Job
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.ros.demo_tasks import find_config
from beamplan_ros.ros.simulated_robot import Sensors
from beamplan_ros.sim.base import RADIUS, Base

TICK_NS = 100_000_000
DEFAULTS = ("objective", "on_infeasible", "action_min", "action_max", "outside_training")


def transform(parent, child, x=0.0, y=0.0, yaw=0.0, *, z=0.0, pitch=0.0, stamp_ns=0):
    message = TransformStamped(child_frame_id=child)
    message.header.frame_id, message.header.stamp = parent, Time(nanoseconds=stamp_ns).to_msg()
    at, q = message.transform.translation, message.transform.rotation
    at.x, at.y, at.z = float(x), float(y), float(z)
    (cy, sy), (cp, sp) = ((math.cos(it / 2), math.sin(it / 2)) for it in (yaw, pitch))
    q.x, q.y, q.z, q.w = -sy * sp, cy * sp, sy * cp, cy * cp
    return message


def grid(rows, resolution=0.5, origin=(0.0, 0.0), frame=""):
    message = OccupancyGrid(data=np.ravel(rows).astype(int).tolist())
    message.header.frame_id = frame
    message.info.height, message.info.width = np.shape(rows)
    message.info.resolution = resolution
    message.info.origin.position.x, message.info.origin.position.y = map(float, origin)
    return message


class BaseRig:
    """It has navigation.yaml's mapping and constraint, and otherwise the defaults.

    `laser` and `odometry` may be replaced, and `each_tick` is called before they are.
    """

    def __init__(self, posts=(), **values):
        shipped = read_parameters(find_config("navigation.yaml"))
        kept = {name: it for name, it in shipped.items() if name not in DEFAULTS}
        values = {**kept, "beam_width": 64, "scan_mount": [0.0, 0.0, 0.0], **values}
        self.configuration = configuration = Configuration.from_values(values)
        searches = search_for(Job.of(configuration), load_model(configuration.model.path))
        self.now_ns = 1000 * TICK_NS
        self.sent = [np.zeros(2)]
        self.machine = StateMachine(lambda: self.now_ns)
        self.controller = Controller(
            configuration,
            LocalSearcher(searches),
            self.sent.append,
            self.machine,
            lambda: self.now_ns,
        )
        self.base = Base()
        self.posts = posts
        self.gap = math.inf
        self.observation, _ = self.base.reset(seed=0)
        self.sensors = Sensors(configuration.mapping, self.observation)
        self.laser = self.scan
        self.odometry = self.messages

    def each_tick(self):
        pass

    @property
    def situation(self):
        return self.controller.follower.source.situation

    @property
    def has_reached(self):
        return has_reached(self.controller)

    @property
    def stamp(self):
        return Time(nanoseconds=self.now_ns).to_msg()

    @property
    def position(self):
        return self.base.pose[:2]

    @property
    def status(self):
        return status_of(self.controller).message

    def messages(self):
        return self.sensors.messages(self.observation, self.stamp)

    def scan(self, degrees=360, yaw=0.0):
        """Of the posts, each an x, a y and a radius, by a laser at the base's centre."""
        angles = np.radians(np.arange(degrees) - (degrees - 1) / 2)
        rays, ranges = np.exp(1j * (self.base.pose[2] + yaw + angles)), np.full(degrees, np.inf)
        for x, y, radius in self.posts:
            seen = complex(*((x, y) - self.position)) / rays
            half_chords = radius**2 - seen.imag**2
            hit = (half_chords > 0) & (seen.real > 0)
            ranges[hit] = np.minimum(ranges, seen.real - np.sqrt(half_chords.clip(0)))[hit]
        scan = LaserScan(angle_min=angles[0], angle_increment=math.radians(1), range_max=3.5)
        scan.range_min, scan.ranges = 0.05, ranges.tolist()
        scan.header.frame_id, scan.header.stamp = "laser", self.stamp
        return scan

    def publish(self, *transforms, static=False, namespaced=False):
        message = SimpleNamespace(transforms=transforms)
        self.controller.frames.receive(message, self.now_ns, static=static, namespaced=namespaced)

    def goal(self, x, y, yaw=0.0, frame="odom"):
        frame, pose = self.controller.frames.anchor(frame, "goal")
        anchor = Anchor(frame, pose.after(Transform.planar(x, y, yaw)))
        self.controller.task.set_pose(anchor, self.observation)

    def run(self, seconds):
        controller = self.controller
        for _ in range(round(10 * seconds)):
            self.now_ns += TICK_NS
            self.observation, *_ = self.base.step(self.sent[-1])
            gaps = (math.dist(self.position, post[:2]) - post[2] - RADIUS for post in self.posts)
            self.gap = min([self.gap, *gaps])
            self.each_tick()
            for source, it in zip(self.configuration.mapping.inputs, self.odometry(), strict=True):
                if it:
                    controller.receive_state(source, it, self.now_ns)
            if scan := self.laser and self.laser():
                controller.receive_scan(scan, self.now_ns)
            controller.advance()
            controller.advance()
            controller.supervise()
        return self

    def started(self, *goal, **options):
        self.run(0.2)
        if goal:
            self.goal(*goal, **options)
        self.run(0.2).controller.activate()
        return self

    def is_at(self, x, y):
        return math.dist(self.position, (x, y)) < 0.05

    def has_stopped(self, cause):
        return cause in self.status and not self.sent[-1].any() and self.gap > 0
