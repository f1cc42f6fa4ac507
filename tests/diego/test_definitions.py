"""The parts of a definition that no recording holds, as the real BBS hands them on."""

import hashlib

from tests.diego.harness.workloads import answers, task, web_app
from tests.support.blobstore import make_tgz, make_zip


async def test_image_layers_and_trusted_certificates(plane, start_cell, blobs, tmp_path):
    (trusted := tmp_path / "trusted").mkdir()
    (trusted / "ca.crt").write_text("trusted\n")
    await start_cell(trusted_system_certificates_path=str(trusted))
    droplet = make_tgz({"name": b"exclusive\n"})
    blobs.put("droplet", droplet, etag="v1")
    blobs.put("lifecycle", make_zip({"name": b"shared\n"}), etag="v1")
    layers = [
        {
            "url": f"{blobs.url()}lifecycle",
            "destination_path": "/tmp/lifecycle",
            "layer_type": "SHARED",
            "media_type": "ZIP",
        },
        {
            "url": f"{blobs.url()}droplet",
            "destination_path": "/tmp/droplet",
            "layer_type": "EXCLUSIVE",
            "media_type": "TGZ",
            "digest_algorithm": "SHA256",
            "digest_value": hashlib.sha256(droplet).hexdigest(),
        },
    ]
    show = "cat /tmp/lifecycle/name /tmp/droplet/name $CF_SYSTEM_CERT_PATH/ca.crt > /tmp/result"
    await plane.cfdot.desire(
        task("layered", show)
        | {
            "image_layers": layers,
            "legacy_download_user": "vcap",
            "trusted_system_certificates_path": "/etc/cf-system-certificates",
            "log_rate_limit": {"bytes_per_second": 0},
        }
    )
    done = await plane.cfdot.task("layered", "Completed")
    assert (done["failure_reason"], done["result"]) == ("", "shared\nexclusive\ntrusted\n")


async def test_what_is_not_supported_is_named_or_never_placed(plane, start_cell):
    cell = await start_cell()
    volume = {"driver": "nfs", "container_dir": "/m", "mode": "r", "shared": {"volume_id": "v"}}
    await plane.cfdot.desire(task("mounting", "true") | {"volume_mounts": [volume]})
    asks = {
        "certificate_properties": {"organizational_unit": ["app:a"]},
    }
    await plane.cfdot.desire(task("asking", "touch /tmp/result") | asks)
    assert not (await plane.cfdot.task("asking", "Completed"))["failed"]
    for key in asks:
        assert f'"feature":"{key}"' in cell.logs[0].read_text()
    assert "volume drivers" in (await plane.cfdot.task("mounting", "Pending"))["rejection_reason"]


async def test_the_cell_publishes_a_fixed_host_port(plane, start_cell, unused_tcp_port):
    await start_cell()
    properties = {"placement.host_ports": f"{unused_tcp_port}:8080", "placement.global": "true"}
    await plane.cfdot.desire(web_app("fixed") | {"network": {"properties": properties}})
    instance = await plane.cfdot.instance("fixed", "RUNNING")
    assert instance["ports"][0]["host_port"] == unused_tcp_port
    assert await answers(instance)
    await plane.cfdot.desire(web_app("late") | {"network": {"properties": properties}})
    crashed = await plane.cfdot.instance("late", "CRASHED")
    assert f"host port {unused_tcp_port}/tcp is already in use" in crashed["crash_reason"]
