"""An action's goals as bytes, as a subscription with `raw` has its messages.

rclpy has no such option for a server, and makes an object of every pose. For a long path that holds
the interpreter for more than a tick. It finds a type's C functions as capsules on the type's
metaclass, so a subclass can put its own in their place.
"""

import ctypes
from ctypes import c_bool, c_void_p, py_object
from types import SimpleNamespace
from typing import Any

from rclpy.serialization import serialize_message
from rclpy.type_support import check_for_type_support
from unique_identifier_msgs.msg import UUID

_GOAL_ID = slice(4, 20)  # After CDR's header. It leaves the alignment of what follows as it is.
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def with_raw_goals(action: Any) -> Any:
    """Return an action type for one server, whose goal handles have bytes as their `request`."""
    check_for_type_support(action)
    service, taken = action.Impl.SendGoalService, c_void_p()
    # To rclpy, a message of this type is the request that it has just taken, and still owns.
    borrowed = _with_functions(
        service.Request,
        _CREATE_ROS_MESSAGE=ctypes.PYFUNCTYPE(c_void_p)(lambda: taken.value),
        _CONVERT_FROM_PY=ctypes.PYFUNCTYPE(c_bool, c_void_p, c_void_p)(lambda *_: True),
        _DESTROY_ROS_MESSAGE=ctypes.PYFUNCTYPE(None, c_void_p)(lambda _: None),
    )

    def convert(address: int) -> SimpleNamespace:
        taken.value = address
        data = serialize_message(borrowed())
        goal = data[: _GOAL_ID.start] + data[_GOAL_ID.stop :]
        return SimpleNamespace(goal_id=UUID(uuid=[*data[_GOAL_ID]]), goal=goal)

    converter = ctypes.PYFUNCTYPE(py_object, c_void_p)(convert)
    service = _subclass(service, Request=_with_functions(service.Request, _CONVERT_TO_PY=converter))
    return _subclass(action, Impl=_subclass(action.Impl, SendGoalService=service))


def _with_functions(message: type, **functions: Any) -> type:
    capsules = {name: _new_capsule(it, None, None) for name, it in functions.items()}
    # A capsule does not keep its function alive.
    metaclass = _subclass(type(message), **capsules, functions=functions)
    return metaclass(message.__name__, (message,), {})


def _subclass(base: type, **members: Any) -> type:
    metaclass: Any = type(base)
    return metaclass(base.__name__, (base,), members)
