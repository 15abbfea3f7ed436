"""A QEMU process, under software emulation and with no network card."""

import base64
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import until

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("GUEST_CACHE", "/srv/jobreaper-guest"))
QEMU = "qemu-system-x86_64"
PROGRAMS = (QEMU, "qemu-img", "debootstrap", "mke2fs", "dpkg-deb")
PATIENCE = 900  # seconds, for one command or one boot on a busy machine
# Fixed addresses let QEMU reuse the code that it has translated.
_KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet mitigations=off norandmaps init_on_alloc=0"
_HARDWARE = shlex.split("""
    -accel tcg,thread=multi -smp 2 -m 2048 -nic none -display none -vga none
    -kernel vmlinuz -initrd initrd.img -drive file=disk.qcow2,if=virtio,cache=unsafe
    -device virtio-rng-pci -serial file:console.log -qmp unix:qmp.sock,server=on,wait=off
    -device virtio-serial-pci -chardev socket,id=ctl,path=ctl.sock,server=on,wait=off
    -device virtserialport,chardev=ctl,name=ctl
""")
_SYSTEM_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


class Machine:
    """It lives in a folder. Once saved there, any number of others can resume from it."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def boot(self, image):
        self.folder.mkdir(parents=True, exist_ok=True)
        overlay = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", image / "disk.img"]
        subprocess.run([*overlay, self.folder / "disk.qcow2"], check=True)
        self._start(image)
        self.await_boot()

    def resume(self, saved):
        """Its clock goes on from the moment of saving, so it is behind until a reboot."""
        self.folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(saved / "disk.qcow2", self.folder)
        self._start(saved, "-loadvm", "saved")

    def save(self):
        """Ends it. Its memory goes into its disk's file."""
        with self._monitor() as ask:
            ask("stop")
            error = ask("human-monitor-command", **{"command-line": "savevm saved"})
            assert not error, error
        self.stop()

    def stop(self):
        with suppress(FileNotFoundError, ConnectionError), self._monitor() as ask:
            ask("quit")
        until(lambda: not (self.folder / "qemu.pid").exists() or not self._listens())

    def call(self, command, user="root", data=b"", seconds=PATIENCE):
        """One at a time. It opens no PAM session, so no user manager starts by accident."""
        home = "/root" if user == "root" else f"/home/{user}"
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        request = {
            "id": uuid.uuid4().hex,
            "seconds": seconds,
            "input": base64.b64encode(data).decode(),
            "command": [
                *(become if user != "root" else []),
                *("env", "-i", "-C", home, _SYSTEM_PATH, f"HOME={home}", "LANG=C.UTF-8"),
                *(f"USER={user}", f"LOGNAME={user}", "SHELL=/bin/bash", "bash", "-c", command),
            ],
        }
        with self._connect("ctl.sock", seconds + 5) as channel:
            channel.write(b"\n" + json.dumps(request).encode() + b"\n")
            channel.flush()
            for line in channel:
                if request["id"].encode() in line:
                    reply = json.loads(line)
                    return subprocess.CompletedProcess(
                        command, reply["status"], reply["output"], reply["errors"]
                    )
        raise ConnectionError(f"QEMU has ended; see {self.folder}/console.log")

    def await_boot(self, other_than=None, cause="true"):
        """Waits for systemd to have started everything, in a boot other than the one given.

        `cause` is a command that brings the reboot about. It runs at every try, since the machine
        may go down before it replies.
        """
        command = f"{cause}; cat /proc/sys/kernel/random/boot_id"

        def booted():
            with suppress(socket.timeout):
                boot = self.call(command, seconds=5).stdout.strip()
                return boot and boot != other_than

        until(booted, PATIENCE)
        self.call("systemctl is-system-running --wait")

    def _start(self, kernel_folder, *options):
        for name in ("vmlinuz", "initrd.img"):
            (self.folder / name).symlink_to((kernel_folder / name).resolve())
        background = ["-daemonize", "-pidfile", self.folder / "qemu.pid"]
        command = [QEMU, *_HARDWARE, "-append", _KERNEL_OPTIONS, *background, *options]
        subprocess.run(command, cwd=self.folder, check=True)

    def _listens(self):
        with suppress(FileNotFoundError, ConnectionError), self._connect("qmp.sock", PATIENCE):
            return True
        return False

    @contextmanager
    def _connect(self, name, seconds):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.folder / name))
            connection.settimeout(seconds)
            with connection.makefile("rwb") as channel:
                yield channel

    @contextmanager
    def _monitor(self):
        def ask(command, /, **arguments):
            channel.write(json.dumps({"execute": command, "arguments": arguments}).encode())
            channel.flush()
            for reply in map(json.loads, channel):
                assert "error" not in reply, reply
                if "return" in reply:
                    return reply["return"]
            raise ConnectionError("QEMU has ended")

        with self._connect("qmp.sock", PATIENCE) as channel:
            ask("qmp_capabilities")
            yield ask


def _digest_of_inputs():
    version = subprocess.run([QEMU, "--version"], capture_output=True, check=True).stdout
    digest = hashlib.sha256(version + repr((_HARDWARE, _KERNEL_OPTIONS)).encode())
    for path in (HERE / "image", HERE / "set-up", *sorted((HERE / "files").rglob("*"))):
        if path.is_file():
            digest.update(bytes(path.relative_to(HERE)) + path.read_bytes())
    return digest.hexdigest()[:12]


def booted_image():
    """The folder of a saved machine whose Slurm is idle. It is built when its inputs change."""
    image = CACHE / f"image-{_digest_of_inputs()}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{image.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (image / "complete").exists():
            shutil.rmtree(image, ignore_errors=True)
            image.mkdir()
            subprocess.run([HERE / "image", "disk", image], check=True, stdout=subprocess.DEVNULL)
            machine = Machine(image / "booted")
            try:
                machine.boot(image)
                until(lambda: machine.call("sinfo -ho %T").stdout == "idle\n", PATIENCE)
                machine.save()
            finally:
                machine.stop()
            (image / "complete").touch()
    return image / "booted"
