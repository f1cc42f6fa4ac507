"""Builds a guest's kernel and disk from Debian's archive, once for each architecture."""

import hashlib
import shutil
import subprocess
from pathlib import Path

SUITE = "unstable"  # Where Debian's newest Docker and Podman are.
USER = "dev"

_EVERYWHERE = """systemd-sysv udev dbus dbus-user-session libpam-systemd openssh-server iproute2
    mount passwd kmod nftables initramfs-tools zstd docker.io docker-cli"""
_PACKAGES = {
    "amd64": "rootlesskit slirp4netns uidmap podman crun catatonit passt aardvark-dns",
    # Runs amd64 images, as Docker Desktop does on a Mac.
    "arm64": "qemu-user-binfmt",
}

# Before any package is installed, so that the initrd is made once and is small.
_BEFORE = r"""
mkdir -p "$1/etc/initramfs-tools/conf.d"
printf 'MODULES=list\nFSTYPE=ext4\nRESUME=none\n' >"$1/etc/initramfs-tools/conf.d/guest"
mkdir -p "$1/usr/share/initramfs-tools/modules.d"
printf '%s\n' virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/guest"
"""

# The guest picks ports below those that the host gives out, so the same numbers are free there.
_AFTER = rf"""
cd "$1"
echo guest >etc/hostname
echo '127.0.0.1 localhost guest' >etc/hosts
echo 'nameserver 10.0.2.3' >etc/resolv.conf
echo 'net.ipv4.ip_local_port_range = 20000 29999' >etc/sysctl.d/ports.conf
printf '[Match]\nName=en* eth*\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n' \
    >etc/systemd/network/guest.network
chroot . useradd --create-home --uid 1000 {USER}
install -D -m 644 "$KEY.pub" root/.ssh/authorized_keys
install -D -m 644 "$KEY.pub" home/{USER}/.ssh/authorized_keys
chroot . systemctl enable systemd-networkd
chroot . systemctl mask systemd-networkd-wait-online
chroot . systemctl disable docker.service docker.socket containerd.service
"""


class Disk:
    """The files that boot a guest. A change to this module makes new ones."""

    def __init__(self, cache, architecture):
        recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
        self.architecture = architecture
        self.directory = cache / f"{architecture}-{recipe}"
        self.image = self.directory / "disk.img"
        self.kernel = self.directory / "vmlinuz"
        self.initrd = self.directory / "initrd.img"
        self.key = self.directory / "key"

    def build(self):
        if self.image.exists():
            return
        for stale in self.directory.parent.glob(f"{self.architecture}-*"):
            shutil.rmtree(stale)
        self.directory.mkdir(parents=True)
        root, unfinished = self.directory / "root", self.directory / "unfinished.img"
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        packages = f"{_EVERYWHERE} {_PACKAGES[self.architecture]} linux-image-{self.architecture}"
        _run(
            *("env", f"KEY={self.key}", "mmdebstrap", "--variant=apt"),
            f"--architectures={self.architecture}",
            f"--include={','.join(packages.split())}",
            '--aptopt=Acquire::Check-Valid-Until "false"',  # A mirror may lag; it is still signed.
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            "--dpkgopt=path-exclude=/usr/lib/modules/*/kernel/drivers/gpu/*",
            f"--setup-hook=set -e; {_BEFORE}",
            f"--customize-hook=set -e; {_AFTER}",
            *(SUITE, root),
        )
        shutil.copy(next(root.glob("boot/vmlinuz-*")), self.kernel)
        shutil.copy(next(root.glob("boot/initrd.img-*")), self.initrd)
        _run("mke2fs", "-q", "-t", "ext4", "-d", root, unfinished, "16G")
        shutil.rmtree(root)
        unfinished.rename(self.image)


def _run(*command):
    subprocess.run(command, check=True, timeout=3600)
