"""Checks this machine's directories and ports."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from rep.agent.state_dir import last_pid, state_path, stored_identity
from rep.doctor.finding import Finding
from rep.model.config import Address, Config
from rep.store.protocol import StoreError
from rep.web.listeners import ListenError, bind


def check_directories(config: Config) -> Iterator[Finding]:
    paths = {
        "state_dir": str(state_path(config)),
        "cache_path": config.cache_path,
        "temp_dir": config.temp_dir,
        "volume_mounted_files": config.volume_mounted_files,
    }
    problems = [
        Finding(
            "fail",
            f"{key}: cannot write {path}",
            f"Make it a directory that the cell's user owns, or change {key}.",
        )
        for key, path in paths.items()
        if path and not can_write(nearest_existing(path))
    ]
    if (trusted := config.trusted_system_certificates_path) and not _can_list(Path(trusted)):
        problems.append(
            Finding(
                "fail",
                f"trusted_system_certificates_path: cannot read the directory {trusted}, "
                "so no container that asks for it can be created",
                "Copy it from a stock cell, or remove the key.",
            )
        )
    try:
        stored_identity(config)
    except StoreError as error:
        problems.append(Finding("fail", str(error), "Give this cell a state_dir of its own."))
    yield from problems or [Finding("ok", f"state is kept in {paths['state_dir']}")]


def nearest_existing(directory: str) -> Path:
    """A directory that a key names, or else the one in which the cell would make it."""
    path = Path(directory).expanduser().absolute()
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def can_write(directory: Path) -> bool:
    return directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)


def _can_list(path: Path) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)  # noqa: PTH112


def check_ports(config: Config) -> Iterator[Finding]:
    admin, securable = map(Address.parse, (config.listen_addr, config.listen_addr_securable))
    hosts = {admin.host, securable.host}
    if admin.port == securable.port != 0 and (len(hosts) == 1 or "0.0.0.0" in hosts):
        detail = f"listen_addr and listen_addr_securable both take port {admin.port}"
        yield Finding("fail", detail, "Give each a port of its own.")
    else:
        yield _listener(config, "listen_addr", admin)
        yield _listener(config, "listen_addr_securable", securable)
    if config.bbs_address and not config.publishes_ports:
        yield Finding(
            "fail",
            "enable_unproxied_port_mappings and enable_container_proxy are both off, "
            "so no instance would get a port",
            "Turn one on. Without the proxy, routers reach this cell's instances without TLS.",
        )
    if config.bbs_address and config.advertise_address and not is_local(config.advertise_address):
        yield Finding(
            "warn",
            f"advertise_address: {config.advertise_address} is not an address of this machine",
            "Unless the engine runs there, correct it: containers publish their ports on it.",
        )


def _listener(config: Config, key: str, address: Address) -> Finding:
    try:
        bind(key, str(address), any_address=bool(config.cert_file)).close()
    except ListenError as error:
        if (pid := last_pid(config)) and _listens(pid, address.port):
            return Finding("ok", f"{key}: this cell is running on {address}, as process {pid}")
        return Finding("fail", error.problem, f"{error.remedy or f'Change {key}'}.")
    return Finding("ok", f"{key}: {address} is free")


def _listens(pid: int, port: int) -> bool:
    with suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections("tcp")
        return any(it.status == psutil.CONN_LISTEN and it.laddr.port == port for it in sockets)
    return False


def is_local(address: str) -> bool:
    """Whether this machine has that IP address. Sends nothing."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with suppress(OSError), socket.socket(family) as sock:
        sock.bind((address, 0))
        return True
    return False
