"""A virtual machine with a container engine, reached as Colima's and Docker Desktop's are.

The engine's socket and its published TCP ports are forwarded to this machine over ssh. The
guest has no route out.
"""

import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import docker

BOOT_S = 900
REGISTRY_PORT = 15000
"""On the guest's loopback, leads to the same port on this machine's."""

_MACHINES = {
    "amd64": ("qemu-system-x86_64", "-machine", "q35", "-cpu", "Nehalem"),
    "arm64": ("qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"),
}
_CONSOLES = {"amd64": "ttyS0", "arm64": "ttyAMA0"}


@contextmanager
def running(disk, engine, home):
    """Boots `disk`, starts `engine` on it, and gives the URL of its socket.

    `home` is an empty directory with a short path. The disk itself is never changed.
    """
    (shared := home / "shared").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        qemu = stack.enter_context(_process(_qemu(disk, port, home)))
        root = _SSH(disk.key, port, "root", home)
        root.wait_for_boot(qemu)
        root.run(f"mkdir -p {shared}")
        if engine.shares_files:
            root.run(f"mount -t 9p -o trans=virtio,msize=131072 shared {shared}")
        root.run(engine.as_root)
        user = _SSH(disk.key, port, engine.user, home)
        user.run(engine.as_user)
        stack.enter_context(_process(user.master(home / "docker.sock", engine.socket)))
        url = f"unix://{home}/docker.sock"
        client = _connect(url)
        events = client.events(decode=True, filters={"type": "container"})
        forwarder = threading.Thread(target=_forward_ports, args=(client, events, user))
        forwarder.start()
        stack.callback(forwarder.join)
        stack.callback(events.close)
        yield url


def _qemu(disk, ssh_port, home):
    # Emulated, so that it runs anywhere. Mitigations and audit only cost time in a throwaway guest.
    console = _CONSOLES[disk.architecture]
    return (
        *_MACHINES[disk.architecture],
        *("-accel", "tcg,thread=multi", "-smp", "2", "-m", "3G", "-nodefaults", "-display", "none"),
        *("-kernel", disk.kernel, "-initrd", disk.initrd, "-serial", f"file:{home}/console"),
        *("-append", f"root=/dev/vda rw quiet console={console} mitigations=off audit=0"),
        *("-drive", f"file={disk.image},format=raw,if=virtio,snapshot=on"),
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{ssh_port}-:22"),
        *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
        *("-virtfs", f"local,path={home}/shared,mount_tag=shared,security_model=none"),
    )


class _SSH:
    def __init__(self, key, port, user, home):
        self._console = home / "console"
        self._command = (
            *("ssh", "-F", "none", "-i", key, "-p", str(port), "-S", home / f"ssh-{user}"),
            *("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
            *("-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "LogLevel=QUIET"),
            *("-c", "chacha20-poly1305@openssh.com", f"{user}@127.0.0.1"),
        )

    def wait_for_boot(self, qemu):
        deadline = time.monotonic() + BOOT_S
        while subprocess.run([*self._command, "-n", "true"], timeout=BOOT_S).returncode:
            if qemu.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the guest did not boot:\n{self._console.read_text()[-3000:]}")
            time.sleep(2)

    def run(self, script):
        subprocess.run([*self._command, "sh -e"], input=script.encode(), check=True, timeout=BOOT_S)

    def master(self, our_socket, their_socket):
        registry = f"127.0.0.1:{REGISTRY_PORT}:127.0.0.1:{REGISTRY_PORT}"
        return (*self._command, "-MN", "-L", f"{our_socket}:{their_socket}", "-R", registry)

    def forwarding(self, verb, port):
        both = f"127.0.0.1:{port}:127.0.0.1:{port}"
        subprocess.run([*self._command, "-O", verb, "-L", both], timeout=60)


def _connect(url):
    deadline = time.monotonic() + BOOT_S
    while True:
        try:
            return docker.APIClient(url, version="auto", timeout=120)
        except docker.errors.DockerException:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _forward_ports(client, events, ssh):
    """As on a laptop, a published port arrives a moment after its container has started."""
    forwarded = {}
    for event in events:
        container = event["Actor"]["ID"]
        if event["Action"] == "start":
            with suppress(docker.errors.APIError):  # It has gone again.
                ports = client.inspect_container(container)["NetworkSettings"]["Ports"] or {}
                tcp = (bound or () for name, bound in ports.items() if name.endswith("/tcp"))
                forwarded[container] = {each["HostPort"] for bound in tcp for each in bound}
                for port in forwarded[container]:
                    ssh.forwarding("forward", port)
        elif event["Action"] in ("die", "died", "destroy", "remove"):
            for port in forwarded.pop(container, ()):
                ssh.forwarding("cancel", port)


@contextmanager
def _process(command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
