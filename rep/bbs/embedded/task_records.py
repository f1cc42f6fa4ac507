"""The records of tasks. Every change is stored, and emitted as an event."""

from collections import OrderedDict

from msgspec.structs import replace

from rep.bbs.embedded.events import Hub, TaskChanged, TaskCreated, TaskRemoved
from rep.bbs.errors import ResourceNotFoundError
from rep.model.gojson import valid_text
from rep.model.records import Task, TaskState
from rep.model.versions import VersionTag
from rep.store.protocol import Store


class TaskRecords:
    """Holds every `Task`, and finds them by state or cell."""

    def __init__(self, store: Store, hub: Hub) -> None:
        self._hub = hub
        self._table = store.table("bbs_tasks", Task)
        self.all = self._table.load()
        self._tag_table = store.table("bbs_task_versions", VersionTag)
        self.tags = self._tag_table.load()
        """The version of each task that was applied."""
        self.pending: dict[str, Task] = {}
        self.by_cell: dict[str, dict[str, Task]] = {}
        self.unresolved: dict[str, Task] = {}
        """The tasks that are Resolving, or Completed with a callback still to post."""
        self.finished: OrderedDict[str, int] = OrderedDict()
        for task in sorted(self.all.values(), key=lambda task: task.first_completed_at):
            self._index(task)

    def get(self, guid: str) -> Task:
        if guid not in self.all:
            raise ResourceNotFoundError
        return self.all[guid]

    def put(self, task: Task) -> None:
        guid = task.task_guid
        before = self.all.get(guid)
        if before is task:
            return
        if before:
            self._unindex(before)
        self.all[guid] = task
        self._index(task)
        result = valid_text(task.result)
        self._table.put(guid, task if result == task.result else replace(task, result=result))
        self._hub.emit(TaskChanged(before, task) if before else TaskCreated(task))

    def set_tag(self, guid: str, tag: VersionTag | None) -> None:
        if tag:
            self.tags[guid] = tag
            self._tag_table.put(guid, tag)
        elif self.tags.pop(guid, None):
            self._tag_table.delete(guid)

    def delete(self, guid: str) -> None:
        task = self.all.pop(guid)
        self._unindex(task)
        self.finished.pop(guid, None)
        self._table.delete(guid)
        self.set_tag(guid, None)
        self._hub.emit(TaskRemoved(task))

    def _index(self, task: Task) -> None:
        guid = task.task_guid
        if task.cell_id:
            self.by_cell.setdefault(task.cell_id, {})[guid] = task
        if task.state is TaskState.PENDING:
            self.pending[guid] = task
        if task.state in (TaskState.PENDING, TaskState.RUNNING):
            self.finished.pop(guid, None)
            return
        self.finished[guid] = task.first_completed_at
        if task.state is TaskState.RESOLVING or task.completion_callback_url:
            self.unresolved[guid] = task

    def _unindex(self, task: Task) -> None:
        self.pending.pop(task.task_guid, None)
        self.unresolved.pop(task.task_guid, None)
        if on_cell := self.by_cell.get(task.cell_id):
            on_cell.pop(task.task_guid, None)
            if not on_cell:
                del self.by_cell[task.cell_id]
