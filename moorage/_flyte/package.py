"""What flytekit packaged, and which task of it the user means."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from flyteidl.admin.launch_plan_pb2 import LaunchPlan
from flyteidl.admin.task_pb2 import TaskSpec
from flyteidl.admin.workflow_pb2 import WorkflowSpec
from flyteidl.core.identifier_pb2 import LAUNCH_PLAN, TASK, WORKFLOW
from flyteidl.core.tasks_pb2 import TaskTemplate
from flyteidl.core.workflow_pb2 import ArrayNode, Node, WorkflowTemplate
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import DecodeError

from controller import Json
from controller.errors import ConfigError
from moorage._flyte import archive

_MAP_HASH = re.compile(r"_[0-9a-f]{32}(-arraynode)?$")  # flytekit ends a map task's name with it
_MOST_LISTED = 30  # names in one message


def without_hash(name: str) -> str:
    return _MAP_HASH.sub("", name)


@dataclass
class Package:
    file: str
    tasks: dict[str, TaskTemplate] = field(default_factory=dict)
    workflows: dict[str, WorkflowTemplate] = field(default_factory=dict)
    launch_plans: list[str] = field(default_factory=list)

    def add(self, entity: TaskSpec | WorkflowSpec | LaunchPlan) -> bool:
        """Returns False if it was parsed as the wrong message, which protobuf often accepts."""
        if isinstance(entity, LaunchPlan):
            if fits := entity.id.resource_type == LAUNCH_PLAN:
                self.launch_plans.append(entity.id.name)
        elif isinstance(entity, WorkflowSpec):
            if fits := entity.template.id.resource_type == WORKFLOW:
                self.workflows[entity.template.id.name] = entity.template
        elif fits := entity.template.id.resource_type == TASK:
            self.tasks[entity.template.id.name] = entity.template
        return bool(fits)

    def choose(self, wanted: str | None) -> TaskTemplate:
        names = _matching(self.tasks, wanted)
        if len(names) == 1:
            return self.tasks[names[0]]
        if names:
            several = f"several tasks called {wanted}" if wanted else "several tasks"
            raise ConfigError(f"{self.file} has {several}. Give --task one of:{_listed(names)}")
        if workflows := _matching(self.workflows, wanted):
            used = {_task_name(node) for node in _nodes(self.workflows[workflows[0]].nodes)}
            raise self._unsupported(workflows[0], "workflow", used - {""})
        if plans := _matching(self.launch_plans, wanted):
            raise self._unsupported(plans[0], "launch plan", self.tasks)
        if not self.tasks:
            raise ConfigError(f"{self.file} has no task. Check --pkgs of `pyflyte package`")
        short = {name.rpartition(".")[2]: name for name in self.tasks}
        near = difflib.get_close_matches(str(wanted).rpartition(".")[2], short, n=1)
        fix = f"Did you mean {short[near[0]]}?" if near else f"It has:{_listed(self.tasks)}"
        raise ConfigError(f"{self.file} has no task called {wanted}. {fix}")

    def array_node(self, task: str) -> ArrayNode | None:
        """Returns the first match. All agree, as a map task's name has a hash of its options."""
        for workflow in self.workflows.values():
            for node in _nodes(workflow.nodes):
                if node.HasField("array_node") and _task_name(node.array_node.node) == task:
                    return node.array_node
        return None

    def _unsupported(self, name: str, kind: str, tasks: Iterable[str]) -> ConfigError:
        return ConfigError(
            f"{self.file}: {name} is a {kind}, and Moorage runs only single tasks. "
            f"Name one with --task{':' if tasks else ''}{_listed(tasks)}"
        )


def from_file(file: str) -> Package:
    """Reads an archive, or a single .pb file."""
    package = Package(file)
    if file.lower().endswith(".pb"):
        _add_message(package, file, archive.read_at_most(file, archive.LARGEST_MESSAGE))
    else:
        for name, data in archive.messages(file):
            _add_message(package, f"{name} in {file}", data)
    return package


def from_json(file: str, obj: Json) -> Package:
    package, problems = Package(file), []
    for entity in (TaskSpec(), WorkflowSpec(), LaunchPlan()):
        try:
            ParseDict(obj, entity, ignore_unknown_fields=True)
        except (ParseError, TypeError, ValueError, OverflowError) as error:
            problems.append(str(error).rstrip("."))
        else:
            if package.add(entity):
                return package
    cause = problems[0] if problems else "template.id.resourceType is not TASK"
    raise ConfigError(f"{file} is not a flytekit task ({cause:.300}). {archive.REPACKAGE}")


def _add_message(package: Package, where: str, data: bytes) -> None:
    for kind in (TaskSpec, WorkflowSpec, LaunchPlan):
        with suppress(DecodeError):
            if package.add(kind.FromString(data)):
                return
    raise ConfigError(f"{where} is damaged, or is not a flytekit task. {archive.REPACKAGE}")


def _matching(names: Iterable[str], wanted: str | None) -> list[str]:
    """Matches the whole name, or else its last parts, or else those without a map task's hash."""
    names = list(names)
    if not wanted:
        return names
    return (
        [name for name in names if name == wanted]
        or [name for name in names if name.endswith(f".{wanted}")]
        or [name for name in names if f".{without_hash(name)}".endswith(f".{wanted}")]
    )


def _listed(names: Iterable[str]) -> str:
    lines = sorted(names)
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    return "".join(f"\n{line}" for line in lines)


def _nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if node.HasField("array_node"):
            yield from _nodes([node.array_node.node])
        elif node.HasField("branch_node"):
            block = node.branch_node.if_else
            yield from _nodes([*(c.then_node for c in (block.case, *block.other)), block.else_node])


def _task_name(node: Node) -> str:
    return str(node.task_node.reference_id.name)
