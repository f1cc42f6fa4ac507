"""The mark of a task whose command gets a client's stdin or terminal."""

from rep.model.definitions import Definition

ATTACH_PROPERTY = "rep.attach"


def wants_client(task: Definition) -> bool:
    """Whether the task's command waits for a client to attach to it."""
    return task.network is not None and task.network.properties.get(ATTACH_PROPERTY) == "true"
