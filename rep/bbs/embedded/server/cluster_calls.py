"""The handlers of `/v1/ping`, `/v1/cells` and `/v1/domains`."""

from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server.calls import Call, CallRequest, Json, Listing
from rep.bbs.wire import routes
from rep.bbs.wire.routes import Route


class ClusterCalls:
    def __init__(self, bbs: EmbeddedBBS) -> None:
        self._bbs = bbs

    def calls(self) -> list[Call]:
        upsert = Route("/v1/domains/upsert", "UpsertDomainRequest", "UpsertDomainResponse")
        return [
            Call(routes.PING, self._ping),
            Call(routes.CELLS, self._cells),
            Call(Route("/v1/domains/list", "EmptyRequest", "DomainsResponse"), self._domains),
            Call(upsert, self._upsert_domain, writes=True),
        ]

    async def _ping(self, _: CallRequest) -> Json:
        return {"available": True}

    async def _cells(self, _: CallRequest) -> Listing:
        return Listing("CellPresence", list(self._bbs.cells.values()))

    async def _domains(self, _: CallRequest) -> Json:
        return {"domains": self._bbs.domains()}

    async def _upsert_domain(self, request: CallRequest) -> None:
        self._bbs.upsert_domain(request.body["domain"], request.body["ttl"])
