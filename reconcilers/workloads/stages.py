"""Which jobs of a JobSet never run at the same time."""

from collections.abc import Sequence

from controller import Json


def stages_of(entries: Sequence[Json]) -> list[int | None]:
    """A number for each replicated job. None is for one that may run beside any other.

    A new stage begins where every later job waits for every earlier one to be complete.
    """
    waits_for: dict[str, set[str]] = {}
    for entry in entries:
        before = waits_for[entry.get("name", "")] = set()
        for dependency in entry.get("dependsOn") or ():
            before |= waits_for.get(dependency.get("name"), set())
            if dependency.get("status") == "Complete":
                before.add(dependency.get("name"))
    awaited = set().union(*waits_for.values())
    staged = [name for name, before in waits_for.items() if before or name in awaited]
    numbers, stage = {}, 0
    for index, name in enumerate(staged):
        earlier = set(staged[:index])
        stage += bool(earlier) and all(earlier <= waits_for[later] for later in staged[index:])
        numbers[name] = stage
    return [numbers.get(entry.get("name", "")) if stage else None for entry in entries]
