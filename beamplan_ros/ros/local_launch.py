"""The nodes as plain processes on loopback, with no launch system. Importing this needs no ROS."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from beamplan_ros.errors import InputError

# Valid on Linux, and far from the low numbers that robots use.
_DOMAINS = range(215, 232)
STOP_LIMIT_S = 10.0


@contextmanager
def private_domain() -> Iterator[int]:
    """Keep this process's ROS traffic, and its children's, on loopback in a domain of its own."""
    with socket.socket(socket.AF_UNIX) as lock, TemporaryDirectory() as logs:
        for domain in _DOMAINS:
            with suppress(OSError):
                lock.bind(f"\0beamplan-domain-{domain}")
                break
        else:
            raise InputError(f"{len(_DOMAINS)} demos are running already. End one of them.")
        before = dict(os.environ)
        for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
            os.environ.pop(name, None)
        os.environ.update(
            ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_LOG_DIR=logs
        )
        if os.environ.get("ROS_DISTRO") == "humble":
            os.environ["ROS_LOCALHOST_ONLY"] = "1"
        try:
            yield domain
        finally:
            os.environ.clear()
            os.environ.update(before)


def export_line() -> str:
    """What another terminal needs to join the present `private_domain`."""
    names = ("ROS_DOMAIN_ID", "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY")
    return "export " + " ".join(f"{it}={os.environ[it]}" for it in names if it in os.environ)


def write_parameters(path: Path, values: dict[str, Any]) -> Path:
    """Write flat values as a file for every node."""

    class Dumper(yaml.SafeDumper):
        """Quotes all text: ROS reads a bare `y` or `1e3` as something else."""

    Dumper.add_representer(
        str, lambda it, text: it.represent_scalar("tag:yaml.org,2002:str", text, '"')
    )
    path.write_text(yaml.dump({"/**": {"ros__parameters": values}}, Dumper=Dumper))
    return path


class NodeProcess(subprocess.Popen[bytes]):
    """`name` is planner, watchdog or simulator."""

    def __init__(self, name: str, parameter_file: Path, log: Path, namespace: str = "/") -> None:
        self.name = name
        self._log = log
        command = [sys.executable, "-m", "beamplan_ros.ros.main", name]
        command += ["--ros-args", "--params-file", str(parameter_file), "-r", f"__ns:={namespace}"]
        with log.open("wb") as output:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def check(self) -> None:
        """Raise with its last words if it has ended."""
        if self.poll() is not None:
            _, fatal, message = self.output.rpartition("[FATAL]")
            if fatal:
                raise InputError(message.partition("]: ")[2].strip())
            raise RuntimeError(f"The {self.name} ended with {self.returncode}:\n{self.output}")

    def stop(self) -> None:
        self.terminate()
        try:
            self.wait(STOP_LIMIT_S)
        except subprocess.TimeoutExpired:
            self.kill()
            self.wait()


@contextmanager
def run_nodes(
    values: dict[str, Any], *names: str, namespace: str = "/"
) -> Iterator[dict[str, NodeProcess]]:
    """Run the named nodes on flat parameter values. They stop in the order given."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        parameter_file = write_parameters(Path(folder, "parameters.yaml"), values)
        processes = {}
        for name in reversed(names):
            processes[name] = NodeProcess(
                name, parameter_file, Path(folder, f"{name}.log"), namespace
            )
            stack.callback(processes[name].stop)
        yield processes
