import re

import pytest

from rep.agent.state_dir import open_state_dir
from rep.backends.protocol import Capacity
from rep.base.errors import RepError
from rep.cluster.machine import share_out
from rep.config.settings import ConfigError
from rep.model.cluster_config import CellGroup, ClusterConfig
from rep.model.config import Config
from tests.support.cluster import cluster_config
from tests.support.reference import ROOT

GIB = 2**30


def test_groups_take_what_they_leave_out_from_the_top():
    groups = [
        {"count": 2},
        {"zone": "east", "memory_mb": 9},
        {"name": "gpu", "placement_tags": ["g"]},
    ]
    cells = cluster_config(memory_mb=100, cell_groups=groups).cell_configs()
    assert [(c.cell_id, c.cell_index, c.zone, c.memory_mb, c.placement_tags) for c in cells] == [
        ("cell-0", 0, "z1", 100, ()),
        ("cell-1", 1, "z2", 100, ()),
        ("cell-2", 2, "east", 9, ()),
        ("gpu-0", 3, "z2", 100, ("g",)),
    ]


def test_defaults_that_depend_on_other_settings(tmp_path):
    assert cluster_config(cells=20).log_level == "info"
    assert cluster_config(cells=21).log_level == "error"
    assert cluster_config(cells=21, log_level="info").log_level == "info"
    assert cluster_config(backend="sim").unhealthy_monitoring_interval == 2
    assert cluster_config(backend="process").unhealthy_monitoring_interval == 0.5
    slow = cluster_config(backend="process", unhealthy_monitoring_interval="2s")
    assert slow.unhealthy_monitoring_interval == 2
    assert cluster_config(listen="127.0.0.1:7000").listen_tls == "127.0.0.1:7001"
    assert cluster_config(listen="127.0.0.1:0").listen_tls == "127.0.0.1:0"
    (file := tmp_path / "up.toml").write_text('[placement]\nplugin_dir = "plugins"\n')
    assert cluster_config(file).placement.plugin_dir == str(tmp_path / "plugins")


def test_every_key_is_documented_and_the_example_loads(tmp_path):
    page = (ROOT / "docs/configuration.md").read_text()
    keys = {*ClusterConfig.__struct_fields__} - {*Config.__struct_fields__}
    assert [key for key in (*keys, *CellGroup.__struct_fields__) if f"`{key}`" not in page] == []
    (file := tmp_path / "up.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    assert [cell.cell_id for cell in cluster_config(file).cell_configs()][-1] == "gpu-0"


def test_a_state_dir_keeps_its_backend(tmp_path):
    with open_state_dir(cluster_config(backend="process", state_dir=str(tmp_path)), cluster=True):
        assert cluster_config(state_dir=str(tmp_path)).backend == "process"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cells": 0}, "cells"),
        ({"cells": 101, "backend": "docker"}, "at most 100 cells"),
        ({"cells": 2, "cell_groups": [{}]}, "cannot be used with cell_groups"),
        (
            {"cell_groups": [{"cuont": 2}]},
            'cell_groups[0].cuont: unknown key; did you mean "count"',
        ),
        ({"cell_groups": [{}, {"memory_mb": "lots"}]}, "cell_groups[1].memory_mb"),
        ({"cell_groups": [{"name": "../x"}]}, "cell_groups[0].name"),
        ({"cell_groups": [{}, {"preloaded_root_fs": ["cflinuxfs4:x"]}]}, "two sources"),
        ({"auctioneer": "localhost:9016"}, "auctioneer: must be"),
        ({"listen": "8889"}, "listen:"),
        ({"placement": {"plugin": []}}, "placement.plugin: unknown key"),
        ({"ca_cert_file": "a", "cert_file": "b", "key_file": "c"}, "--tls"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        cluster_config(**settings)


def test_cells_share_what_the_sized_ones_leave():
    def shares(memory_mb):
        groups = [{"count": 2}, {"memory_mb": memory_mb}]
        cells = cluster_config(cell_groups=groups, max_cache_size_in_bytes=3 * GIB).cell_configs()
        return share_out(list(cells), Capacity(memory_bytes=8 * GIB, disk_bytes=33 * GIB))

    assert [(c.memory_mb, c.disk_mb, c.max_cache_size_in_bytes) for c in shares(2048)] == [
        (3072, 10240, GIB),
        (3072, 10240, GIB),
        (2048, 10240, GIB),
    ]
    with pytest.raises(RepError, match="leave nothing"):
        shares(8192)
