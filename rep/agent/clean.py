"""Removes what a dead cell, or a dead cluster, has left."""

import asyncio
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from rep.agent.state_dir import STORE_NAME, open_state_dir
from rep.agent.worlds import make_backend
from rep.backends.protocol import Backend, Owner
from rep.base.nursery import for_all
from rep.executor.container import State
from rep.executor.registry import Registry, stored_cells
from rep.lager.logger import Logger
from rep.model import identity as instance_identity
from rep.model import mounted_files, proxy
from rep.model.config import Config
from rep.store.disk import open_store
from rep.store.file import read_identity
from rep.store.protocol import Store, StoreError


async def clean(path: Path, logger: Logger) -> list[str]:
    """Removes a state directory's containers, and gives their guids. Unreported outcomes stay."""
    if not await asyncio.to_thread((path / STORE_NAME).exists):
        raise StoreError(f"{path} is no state_dir: it has no {STORE_NAME}")
    identity = await asyncio.to_thread(read_identity, path / STORE_NAME)
    config = Config(
        state_dir=str(path),
        backend=identity.backend,  # type: ignore[arg-type]
        cell_id=identity.cell_id or "cluster",
    )
    removed: list[str] = []
    async with AsyncExitStack() as stack:
        opening = open_state_dir(config, cluster=not identity.cell_id)
        state = await asyncio.to_thread(stack.enter_context, opening)
        store = await stack.enter_async_context(open_store(state.file, logger))
        if not identity.cell_id:  # Helpers belong to the whole cluster, and to none of its cells.
            owner = Owner(config.cell_id, identity.uuid)
            backend = await asyncio.to_thread(make_backend, config, state, owner, logger=logger)
            try:
                await _remove_containers(backend)
            finally:
                await backend.close()
        for cell_id in stored_cells(store):
            owner = Owner(cell_id, identity.uuid)
            backend = await asyncio.to_thread(make_backend, config, state, owner, logger=logger)
            removed += await clean_cell(backend, store, cell_id)
        await asyncio.to_thread(shutil.rmtree, state.files_dir, ignore_errors=True)
        await store.commit()
    return removed


async def clean_cell(backend: Backend, store: Store, cell_id: str) -> list[str]:
    """Removes one cell's containers and records as `clean` does, and closes its backend."""
    try:
        removed = await _remove_containers(backend)
    finally:
        await backend.close()
    registry = Registry(store, cell_id=cell_id, clock=lambda: 0)
    for record in registry.load():
        for note in (instance_identity.NOTE, proxy.DIRECTORY_NOTE, mounted_files.NOTE):
            for directory in record.notes.get(note, ()):
                await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
        if record.state is not State.RESERVED and not record.owes_outcome:
            registry.erase(record.guid)
    return removed


async def _remove_containers(backend: Backend) -> list[str]:
    await backend.ping()
    handles = sorted(await backend.handles())
    await for_all(handles, backend.destroy)
    return handles
