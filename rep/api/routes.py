"""Lists the routes of a cluster's `/api` and dashboard, but for `faults`, which the server adds."""

import asyncio
from pathlib import Path

from aiohttp import web

from rep.api.addresses import Addresses
from rep.api.applying import Applying
from rep.api.apps import Apps
from rep.api.artifacts import ArtifactRoutes
from rep.api.cells import CellAPI
from rep.api.census import Census
from rep.api.dashboard.routes import dashboard_routes
from rep.api.desires import DesireRoutes
from rep.api.document import openapi_document
from rep.api.history import History
from rep.api.logs import LogRoutes
from rep.api.output import OutputRoutes
from rep.api.placement import placement_routes
from rep.api.records import RecordRoutes
from rep.api.sessions import SessionRoutes
from rep.api.usage import UsageMeter
from rep.api.versions import VersionRoutes
from rep.api.volumes import VolumeRoutes
from rep.api.workloads import WorkloadRoutes
from rep.backends.protocol import Backend, Capability
from rep.cluster.blobs import BlobStore
from rep.cluster.core import Cluster
from rep.cluster.log_files import LogFiles
from rep.cluster.pinning import Pinning
from rep.cluster.routing import RoutingTable


def api_routes(
    cluster: Cluster,
    *,
    url: str,
    state_dir: Path,
    logs: LogFiles,
    blobs: BlobStore,
    pinning: Pinning,
    images: Backend,
    table: RoutingTable,
    history: History,
    census: Census,
) -> list[web.RouteDef]:
    census.follow(cluster)
    addresses = Addresses(
        cluster.bbs,
        table.urls,
        has_names=Capability.NAMES in images.capabilities,
        has_ports=cluster.config.backend != "sim",
    )
    meter = UsageMeter(cluster)
    records = RecordRoutes(cluster.bbs, cluster.work, addresses.of, census.fates)
    applying = Applying(cluster, pinning)
    return [
        web.get("/api/openapi.json", _document),
        *WorkloadRoutes(
            cluster,
            census,
            url=url,
            state_dir=state_dir,
            addresses=addresses,
            engine=images.engine_url,
        ).routes(),
        *CellAPI(cluster, logs).routes(),
        *records.routes(),
        *DesireRoutes(cluster, records, applying).routes(),
        *VersionRoutes(cluster).routes(),
        *Apps(cluster, applying, blobs).routes(),
        *history.routes(),
        *OutputRoutes(cluster.bbs, cluster.output).routes(),
        *LogRoutes(cluster.bbs, cluster.output, cluster.clock).routes(),
        *SessionRoutes(cluster).routes(),
        *ArtifactRoutes(blobs, images, default_stack=cluster.config.default_stack).routes(),
        *VolumeRoutes(cluster, images).routes(),
        *placement_routes(cluster),
        *meter.routes(),
        *dashboard_routes(cluster, history, census, meter, addresses),
    ]


async def _document(_request: web.Request) -> web.Response:
    return web.json_response(await asyncio.to_thread(openapi_document))
