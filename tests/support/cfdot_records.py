"""A task and an LRP as the cfdot of 2026 prints them, with every key that it never leaves out."""

from tests.support.work import ROOTFS

FILES = [{"path": "/db/password", "content": "hunter2"}]

_RUN = {
    "path": "/bin/sh",
    "args": ["-c", "true"],
    "resource_limits": {},
    "user": "vcap",
    "suppress_log_output": False,
    "volume_mounted_files": None,
}
_EITHER = {
    "domain": "apps",
    "rootfs": ROOTFS,
    "action": {"codependent": {"actions": [{"run": _RUN}]}},
    "disk_mb": 64,
    "memory_mb": 64,
    "cpu_weight": 0,
    "privileged": False,
    "log_source": "",
    "log_guid": "",
    "metrics_guid": "",
    "max_pids": 0,
    "egress_rules": [
        {
            "protocol": "icmpv6",
            "destinations": ["2001:db8::/32"],
            "icmp_info": {"type": -1, "code": -1},
            "log": False,
            "annotations": ["security_group_id:1"],
        }
    ],
    "network": {},
    "certificate_properties": {},
    "log_rate_limit": {},
    "metric_tags": {"source_id": {"static": "web"}, "index": {"dynamic": "INDEX"}},
    "volume_mounted_files": None,
}
TASK = _EITHER | {
    "result_file": "",
    "image_username": "",
    "image_password": "",
    "task_guid": "job",
    "created_at": 1781000000000000000,
    "updated_at": 1781000000000000001,
    "first_completed_at": 0,
    "state": "Running",
    "cell_id": "elsewhere",
    "result": "",
    "failed": False,
    "failure_reason": "",
    "rejection_count": 0,
    "rejection_reason": "",
}
LRP = _EITHER | {
    "process_guid": "web",
    "instances": 0,
    "env": None,
    "start_timeout_ms": 0,
    "routes": {"cf-router": [], "tcp-router": None},
    "annotation": "",
    "modification_tag": {"epoch": "e", "index": 2},
    "volume_mounts": [
        {
            "driver": "block",
            "container_dir": "/data",
            "mode": "rw",
            "shared": None,
            "dedicated": {"mounter_id": "m", "mount_config": "", "device_config": ""},
        }
    ],
    "update_strategy": 0,
}
