"""The joint or frame that an index such as `position[0]` stands for, which must stay the same."""

from beamplan_ros.errors import InputError

Place = tuple[str, int]  # A field's text, and the step of it that has the index.


class ChangingIndexError(InputError):
    """An index gives the values of more than one joint or frame."""


class IndexedNames:
    """The name first seen at each index of one topic's fields."""

    def __init__(self) -> None:
        self._first: dict[Place, tuple[str, list[str]]] = {}
        self._changed: dict[Place, str] = {}

    def check(self, place: Place, names: list[str], index: int) -> None:
        """Refuse a change, and every message after it: the first name may be the wrong one."""
        first, _ = self._first.setdefault(place, (names[index], names))
        if first != names[index]:
            self._changed.setdefault(place, names[index])
        if place in self._changed:
            raise _changed(place, first, self._changed[place], "in some messages")

    def check_order(self, earlier: "IndexedNames") -> None:
        """Refuse another log's joints in another order. Another robot's names may differ."""
        for place in self._first.keys() & earlier._first.keys():
            (name, names), (other, others) = self._first[place], earlier._first[place]
            if name != other and (other in names or name in others):
                raise _changed(place, other, name, "in an earlier log")


def _changed(place: Place, first: str, second: str, where: str) -> ChangingIndexError:
    return ChangingIndexError(
        f"'{place[0]}' is '{first}' {where}, and then '{second}'. Write the name that you mean "
        f"in place of the index, as in [{first}]."
    )
