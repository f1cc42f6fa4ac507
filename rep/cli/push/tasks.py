"""Puts the task of `rep run --app` on its app."""

from typing import Any

from rep.base.errors import RepError
from rep.model.api import LRPView
from rep.web.client import Client
from rep.workloads.push.tasks import on_app
from rep.workloads.workload import located


def task_on(client: Client, app: str, document: dict[str, Any], name: str) -> dict[str, Any]:
    """Completes the document of `rep run`'s flags. `name` is the task's, if it has none."""
    row = client.workload(app)
    if row.kind != "lrp" or row.app != app:
        why = f"belongs to the app {row.app}; name that" if row.app else "was not pushed"
        raise RepError(f"--app: {app} {why}")
    web = client.get("lrps", app, into=LRPView, limit=0).desired
    source = document.get("name", name)
    with located(""):
        return {"name": f"{app}--{name}"} | on_app(document, web, source)
