"""Building the node's guest, the QEMU command that boots it, and a shell in it."""

import fcntl
import hashlib
import os
import select
import shutil
import socket
import subprocess
import threading
from functools import partial
from pathlib import Path

import platformdirs

from kbackup._base.threads import poll

VOLUME_COUNT = 2000
API_SERVER, STORE, FAULTY_STORE = "10.0.2.100:6443", "10.0.2.101:9000", "10.0.2.102:9000"

_SCRIPTS = Path(__file__).parent / "guest"
_QEMU = "qemu-system-x86_64"
# With fixed addresses, QEMU reuses the code that it translated for a program's last run.
_KERNEL_FLAGS = (
    "console=ttyS0 quiet panic=-1 norandmaps nokaslr mitigations=off init_on_alloc=0 audit=0 "
    "apparmor=0 nowatchdog no_timer_check tsc=reliable cryptomgr.notests"
)


def require_programs():
    if missing := [name for name in (_QEMU, "socat", "cpio") if not shutil.which(name)]:
        raise RuntimeError(
            f"The node runs in QEMU, and this machine lacks {', '.join(missing)}. "
            "On Debian 12, run: apt-get install qemu-system-x86 socat cpio e2fsprogs"
        )


def built_guest(kubelet, restic):
    """The folder with the guest's kernel, initrd and disk, built on first use."""
    inputs = [path.read_text() for path in sorted(_SCRIPTS.iterdir())]
    digest = hashlib.sha256(
        repr([*inputs, str(kubelet), str(restic), VOLUME_COUNT]).encode()
    ).hexdigest()
    cache = Path(os.environ.get("KBACKUP_CACHE") or platformdirs.user_cache_dir("kbackup"))
    folder = cache / f"node-{digest[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "node-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            command = [_SCRIPTS / "build", folder, kubelet, str(VOLUME_COUNT), restic]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(
                    "Cannot build the node's guest. It needs Debian 12 and current package "
                    f"lists (apt-get update).\n{done.stderr[-2000:]}"
                )
            (folder / ".ready").touch()
    return folder


def qemu_command(guest, token, kubelet_port, forwards, shell, image=None):
    """`forwards` maps the only addresses that the guest can reach to ports on loopback."""
    network = [
        "user,id=net,restrict=on",
        f"hostfwd=tcp:127.0.0.1:{kubelet_port}-:{kubelet_port}",
        *(
            # QEMU reads a doubled comma as a comma.
            f"guestfwd=tcp:{address}-cmd:{shutil.which('socat')} - TCP:127.0.0.1:{port},,nodelay"
            for address, port in forwards.items()
        ),
    ]
    return [
        *_machine(guest, "kvm" if _boots_with_kvm(guest) else "tcg,thread=multi"),
        *("-m", "3072", "-initrd", f"{guest}/initrd"),
        *("-append", f"{_KERNEL_FLAGS} token={token} kubelet_port={kubelet_port}"),
        *("-drive", f"file={guest}/disk,format=raw,if=virtio,snapshot=on"),
        *(["-drive", f"file={image},format=raw,if=virtio,readonly=on"] if image else []),
        *("-device", "virtio-net-pci,netdev=net,romfile="),
        *("-netdev", ",".join(network)),
        *("-chardev", f"socket,id=shell,path={shell.path},server=on,wait=off"),
        *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell"),
    ]


def _answers(connection):
    """A shell that began before the connection did is about to end, and drops what it is sent."""
    connection.sendall(b"echo\n")
    return select.select([connection], [], [], 1)[0]


class Shell:
    """Root's shell in the guest, outside any Pod, behind a socket that QEMU makes at `path`."""

    _END = "the script ended with status "

    def __init__(self, path):
        self.path, self._lock, self._stream = path, threading.Lock(), None

    def run(self, script):
        """The script's output. It stops at the first command that fails, and must succeed."""
        with self._lock:
            if not self._stream:
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.settimeout(240)
                    connection.connect(str(self.path))
                    assert poll(partial(_answers, connection), 240), "The guest has no shell."
                    self._stream = connection.makefile("rwb")
                    connection.sendall(b"echo greeted\n")
                    while self._stream.readline() == b"\n":
                        pass
            self._stream.write(f"(set -e\n{script}\n) </dev/null; echo {self._END}$?\n".encode())
            self._stream.flush()
            output = ""
            while self._END not in output:
                line = self._stream.readline()
                assert line, f"The guest ended during:\n{script}"
                output += line.decode(errors="replace")
        output, _, status = output.partition(self._END)
        assert int(status) == 0, f"This failed in the guest:\n{script}\n{output}"
        return output

    def close(self):
        if self._stream:
            self._stream.close()


def _machine(guest, accelerator):
    # Emulated vector instructions are slower than doing without, hence the plain processor.
    processor = "host" if accelerator == "kvm" else "qemu64,+rdrand"
    return [
        shutil.which(_QEMU),
        *("-accel", accelerator, "-cpu", processor, "-smp", "2", "-kernel", f"{guest}/kernel"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
    ]


def _boots_with_kvm(guest):
    """Whether the kernel gets as far as its disk. In some virtual machines KVM opens, but hangs."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    command = ["timeout", "-s", "KILL", "5", *_machine(guest, "kvm"), "-append", _KERNEL_FLAGS]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    return b"Unable to mount root" in done.stdout
