"""Disks that can be filled: a tmpfs for each server, in a mount namespace that ends with the run."""

import os
import subprocess
import sys
from contextlib import suppress

_INSIDE = "HOOKYARD_FAULTS_OWN_MOUNTS"
_NORMAL_SIZE = "8g"
"""Enough for a million events. A tmpfs takes only the memory that it holds."""


def enter_own_namespace():
    """Start this command again where its mounts are its own. Return whether it is there; False if that is forbidden."""
    if os.environ.get(_INSIDE):
        return True
    unshare = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    with suppress(FileNotFoundError):
        if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", "/tmp"], capture_output=True).returncode == 0:
            os.execvpe("unshare", [*unshare, *sys.orig_argv], {**os.environ, _INSIDE: "1"})
    return False


class Disk:
    def __init__(self, path):
        assert os.environ.get(_INSIDE), "a disk must not outlive the run"
        self._path, self._filler = path, path / "filler"
        path.mkdir(parents=True)
        self._mount(f"size={_NORMAL_SIZE},mode=700", "-t", "tmpfs", "none")

    def shrink(self):
        usage = os.statvfs(self._path)
        self._mount(f"remount,size={(usage.f_blocks - usage.f_bfree) * usage.f_frsize + 48 * 2**20}")

    def fill(self):
        """Take whatever room there is. Call it again to take what the server has freed."""
        with self._filler.open("ab", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(2**20)):
                pass

    def make_room(self):
        self._filler.unlink()
        self._mount(f"remount,size={_NORMAL_SIZE}")

    def unmount(self):
        subprocess.run(["umount", "--lazy", self._path], check=True)

    def _mount(self, options, *arguments):
        subprocess.run(["mount", "-o", options, *arguments, self._path], check=True)
