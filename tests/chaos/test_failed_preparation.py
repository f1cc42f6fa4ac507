"""A container that one extension refuses leaves nothing of what the others had prepared."""

import pytest

from rep.executor import executor
from rep.executor.errors import CreateError
from rep.executor.extensions import cell_extensions
from tests.support.agent import running_agent
from tests.support.blobstore import Blobstore, make_tgz
from tests.support.engine import leftovers
from tests.support.proxy import egress_settings, proxy_settings
from tests.support.volume_driver import open_driver, share
from tests.support.work import lrp, sh

# In the order in which they prepare, with what each holds outside the container.
HOLDINGS = {
    "CachedDependencies": "download",
    "Volumes": "mount",
    "EgressRules": None,
    "InstanceIdentity": "credentials",
    "ContainerProxy": "proxy",
    "MountedFiles": "files",
    "TrustedCertificates": None,
}


@pytest.mark.docker
@pytest.mark.stack
@pytest.mark.local_engine
async def test_each_extension_fails_in_turn(tmp_path, monkeypatch):
    extensions = []

    def note_extensions(*parts):
        extensions.extend(cell_extensions(*parts))
        return extensions

    def held():
        found = {
            "download": list(tmp_path.glob("state/**/dependency.txt")),
            "mount": driver.counts,
            "credentials": list(tmp_path.glob("credentials/*/*/*")),
            "proxy": list(tmp_path.glob("proxy/*/*/*")),
            "files": list(tmp_path.glob("state/mounted-files/*")),
        }
        return [kind for kind, any_left in found.items() if any_left]

    def failing_at_its_end(prepare):
        async def fail(plan):
            await prepare(plan)
            raise CreateError(f"refused with {held()}")

        return fail

    monkeypatch.setattr(executor, "cell_extensions", note_extensions)
    settings = proxy_settings(tmp_path) | egress_settings()
    async with (
        Blobstore() as blobs,
        open_driver(tmp_path) as driver,
        running_agent("docker", tmp_path, **settings, **driver.settings) as agent,
    ):
        # With no cache key, it stays on disk only while a container holds it.
        dependency = {"from": blobs.put("d", make_tgz({"dependency.txt": b""})), "to": "/tmp/d"}
        definition = {
            "ports": [8080],
            "cached_dependencies": [dependency],
            "volume_mounts": [share("v")],
            "volume_mounted_files": [{"path": "secret", "content": "x"}],
        }
        assert [type(each).__name__ for each in extensions] == list(HOLDINGS)
        prepared = []
        for extension, (name, holding) in zip(extensions, HOLDINGS.items(), strict=True):
            prepared += [holding] if holding else []
            with monkeypatch.context() as patch:
                patch.setattr(extension, "prepare", failing_at_its_end(extension.prepare))
                await agent.post(lrp(name, sh("true"), **definition))
                crashed = await agent.lrp_is(name, "CRASHED")
            assert crashed["crash_reason"] == f"refused with {prepared}"
            await agent.empty()
            assert held() == [], name
        assert not driver.unmatched
        assert not leftovers(agent.cell_id)
