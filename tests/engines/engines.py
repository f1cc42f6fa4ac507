"""The engines that `make test-engines` tries, and how a guest starts each."""

from dataclasses import dataclass

from tests.engines.disk import USER
from tests.engines.guest import REGISTRY_PORT


@dataclass(frozen=True, kw_only=True)
class Engine:
    architecture: str
    user: str
    socket: str
    as_root: str
    as_user: str = ""
    shares_files: bool = False
    """The guest sees the tests' files at the same paths, as it sees a laptop's home directory."""


ENGINES = {
    # Docker 29's defaults: the containerd image store, and 1,024 open files.
    "docker": Engine(
        architecture="arm64",
        user="root",
        socket="/run/docker.sock",
        shares_files=True,
        as_root="""
            mkdir -p /etc/docker
            echo '{
                "features": {"containerd-snapshotter": true},
                "default-ulimits": {"nofile": {"Name": "nofile", "Soft": 1024, "Hard": 524288}}
            }' >/etc/docker/daemon.json
            systemctl start docker
        """,
    ),
    "rootless": Engine(
        architecture="amd64",
        user=USER,
        socket="/run/user/1000/docker.sock",
        as_root=f"modprobe nf_tables; loginctl enable-linger {USER}",
        # Debian's tool fails at its last step, where it looks for the client beside itself.
        as_user="""
            PATH=$PATH:/usr/sbin:/usr/share/docker.io/contrib
            dockerd-rootless-setuptool.sh install </dev/null >/dev/null 2>&1 ||
                systemctl --user is-active docker.service
        """,
    ),
    # Rootless, as in `podman machine`.
    "podman": Engine(
        architecture="amd64",
        user=USER,
        socket="/run/user/1000/podman/podman.sock",
        as_root=f"""
            loginctl enable-linger {USER}
            printf '[[registry]]\\nlocation="127.0.0.1:{REGISTRY_PORT}"\\ninsecure=true\\n' \
                >/etc/containers/registries.conf.d/tests.conf
        """,
        as_user="systemctl --user start podman.socket",
    ),
}
