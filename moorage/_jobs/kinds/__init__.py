"""The kinds of job that the commands know. To add one, subclass `JobView` and list it here."""

from controller import Json
from moorage._jobs.job import JobView
from moorage._jobs.kinds.appwrapper import AppWrapperView
from moorage._jobs.kinds.task import TaskView

VIEWS: dict[str, type[JobView]] = {view.kind.name: view for view in (TaskView, AppWrapperView)}
KINDS = tuple(view.kind for view in VIEWS.values())


def view_of(obj: Json) -> JobView:
    return VIEWS[obj["kind"]](obj)
