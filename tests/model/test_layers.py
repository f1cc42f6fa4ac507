from urllib.parse import urlencode

import pytest

from rep.cell.run_request import for_task
from rep.model.validation import InvalidDefinitionError
from tests.bbs.embedded.harness import task
from tests.support.work import serial, sh, timeout

LAYER = {"layer": "http://blobs.test/d?sig=a&b", "layer_path": "/home/vcap", "layer_digest": "ab"}


def layered(query, **fields):
    return for_task(task(rootfs=f"preloaded+layer:cflinuxfs4?{urlencode(query)}", **fields))


def test_the_layer_of_a_rootfs_is_downloaded_for_the_actions_user():
    request = layered(LAYER, action=timeout(5, serial(sh("true", user="app"))))
    download = request.setup.download
    assert (download.from_, download.to, download.checksum_value) == tuple(LAYER.values())
    assert (download.checksum_algorithm, download.user) == ("sha256", "app")
    assert request.unsupported == ()
    assert layered(LAYER, legacy_download_user="other").setup.download.user == "other"
    assert layered({}).setup is None


@pytest.mark.parametrize("key", LAYER)
def test_a_part_of_a_layer_is_an_error(key):
    with pytest.raises(InvalidDefinitionError, match=f"no query parameter '{key}'"):
        layered({name: value for name, value in LAYER.items() if name != key})
