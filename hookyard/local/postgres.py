"""PostgreSQL on loopback, from the system's binaries."""

import os
import pwd
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from backbone.model.errors import UserError
from backbone.private_files import publish, write_private
from hookyard.local.child import Child
from hookyard.local.folder import HOST, POSTGRES_URL, Access
from hookyard.local.server import Server

USER = DATABASE = "hookyard"
OLDEST_VERSION = 14  # The first version with lz4 compression.

# Where Debian, Red Hat, Alpine and Homebrew put the server, none of which is on the PATH.
BINARY_FOLDERS = [
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/libexec/postgresql*",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
]

SETTINGS = {
    "listen_addresses": HOST,
    # No Unix socket: its path is limited to 107 bytes, which a deep data folder exceeds.
    "unix_socket_directories": "",
    "max_connections": "200",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "96MB",
    "wal_buffers": "4MB",
    "max_pred_locks_per_transaction": "10",  # Only serializable transactions take these, and Hookyard has none.
    "work_mem": "8MB",
    "max_wal_size": "1GB",
    "min_wal_size": "128MB",
    "wal_compression": "off",
    "default_toast_compression": "lz4",
    "random_page_cost": "1.1",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "max_logical_replication_workers": "0",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": "off",
    "checkpoint_warning": "0",
    # Statements, their parameters and an error's details can all hold payloads.
    "log_min_error_statement": "panic",
    "log_parameter_max_length": "0",
    "log_error_verbosity": "terse",
}


def installed_versions() -> dict[int, Path]:
    """The folder of binaries for each major version of the server on this machine."""
    folders = [folder for pattern in BINARY_FOLDERS for folder in Path("/").glob(pattern)]
    if on_path := shutil.which("initdb"):
        folders.append(Path(on_path).resolve().parent)
    versions = {}
    for folder in folders:
        if (folder / "postgres").exists():
            banner = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
            if version := re.search(r"\) (\d+)", banner):
                versions[int(version[1])] = folder
    return versions


def find_binaries(data: Path | None = None) -> Path:
    """The version that wrote this data, or else the newest."""
    versions = installed_versions()
    if data is not None and (data / "PG_VERSION").exists():
        wanted = int((data / "PG_VERSION").read_text())
        if wanted not in versions:
            raise UserError(
                f"{data} was written by PostgreSQL {wanted}, which is not installed. "
                f"Install it (Debian and Ubuntu: postgresql-{wanted}), or convert the folder with pg_upgrade."
            )
        return versions[wanted]
    if max(versions, default=0) < OLDEST_VERSION:
        raise UserError(
            f"The local database needs the PostgreSQL server, version {OLDEST_VERSION} or later, and none was found. "
            "Install it (Debian and Ubuntu: postgresql), or set postgres.url to use your own database."
        )
    return versions[max(versions)]


def _service_account() -> pwd.struct_passwd | None:
    """The user to run PostgreSQL as when we are root, because it refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


class Postgres(Server):
    """A server in a data folder. Call `prepare`, then `launch`."""

    url: str
    port: int
    _binaries: Path

    def __init__(self, data_dir: Path) -> None:
        super().__init__("postgres", data_dir)
        self._data = self.home / "data"

    def prepare(self) -> None:
        """Set up the data folder and the password, and write the clients' URL to postgres.url."""
        self._binaries = find_binaries(self._data)
        with self.lock() as lock:
            known = (self.home / "access.json").exists()
            if not self._data.exists():
                self._create(lock)
            self._take_ownership(self._data)
            self._clear_stale_pid_file()
            access = Access.settle(self.home / "access.json", ports=1)
            marker = self.home / "password.set"
            if not (known and marker.exists()):
                marker.unlink(missing_ok=True)
                self._run_single_user(self._data, lock, f"ALTER ROLE {USER} PASSWORD '{access.password}'")
                write_private(marker, "")
        [self.port] = access.ports
        self.url = f"postgresql://{USER}:{access.password}@{HOST}:{self.port}/{DATABASE}"
        write_private(self.home.parent / POSTGRES_URL, self.url + "\n")

    def is_ready(self) -> bool:
        try:
            lines = (self._data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        ours = self.child is not None and lines[:1] == [str(self.child.pid)]
        return ours and [line.strip() for line in lines[7:8]] == ["ready"]

    def _spawn(self, lock: BinaryIO, log: BinaryIO) -> Child:
        self._clear_stale_pid_file()
        settings = [f"--{key}={value}" for key, value in {**SETTINGS, "port": self.port}.items()]
        with self._subprocess_options(self._data, lock) as options:
            # SIGINT is PostgreSQL's fast shutdown. On SIGTERM it would wait for every client to disconnect.
            return Child([f"{self._binaries}/postgres", *settings], signal.SIGINT, stdout=log, stderr=log, **options)

    def _create(self, lock: BinaryIO) -> None:
        # Build it under another name, so that an interrupted first start leaves no half-made data folder.
        staging = self.home / "data.new"
        (self.home / "password.set").unlink(missing_ok=True)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700)
        self._take_ownership(staging)
        with self._subprocess_options(staging, lock) as options:
            # The C locale sorts the same after any upgrade of the system, so no index goes bad.
            flags = [f"--username={USER}", "--encoding=UTF8", "--locale=C", "--auth=reject", "--data-checksums"]
            self._run_setup_tool([f"{self._binaries}/initdb", *flags], **options)
        (staging / "pg_hba.conf").write_text(f"host all,replication all {HOST}/32 scram-sha-256\n")
        self._run_single_user(staging, lock, f"CREATE DATABASE {DATABASE}")
        publish(staging, self._data)

    def _run_single_user(self, data: Path, lock: BinaryIO, statement: str) -> None:
        argv = [f"{self._binaries}/postgres", "--single", "--exit_on_error=on", "--log_min_error_statement=panic"]
        with self._subprocess_options(data, lock) as options:
            self._run_setup_tool([*argv, "postgres"], input=statement.encode() + b"\n", **options)

    @contextmanager
    def _subprocess_options(self, data: Path, lock: BinaryIO) -> Iterator[dict[str, Any]]:
        """The options of `subprocess` that run one of PostgreSQL's programs on this folder."""
        environment = {"PATH": os.defpath, "LC_ALL": "C", "PGDATA": str(data)}
        options: dict[str, Any] = {"cwd": "/", "env": environment, "pass_fds": [lock.fileno()]}
        account = _service_account()
        if account is None:
            yield options
            return
        if not Path("/proc/self/fd").exists():
            raise UserError("PostgreSQL does not run as root. Run `hookyard up` as an ordinary user.")
        # That user cannot enter root's private parent folders, so it gets the data folder as an open descriptor.
        folder = os.open(data, os.O_RDONLY)
        try:
            environment["PGDATA"] = f"/proc/self/fd/{folder}"
            options["pass_fds"].append(folder)
            yield {**options, "user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        finally:
            os.close(folder)

    def _take_ownership(self, data: Path) -> None:
        """Give the folder the owner and mode that PostgreSQL requires, which a copy or a restore may have lost."""
        account = _service_account()
        if account is not None and data.stat().st_uid != account.pw_uid:
            for path in [*data.rglob("*"), data]:
                os.lchown(path, account.pw_uid, account.pw_gid)
        data.chmod(0o700)

    def _clear_stale_pid_file(self) -> None:
        """After a reboot or a restore the file's pid may be another process's, and PostgreSQL would not start."""
        pid_file = self._data / "postmaster.pid"
        if not pid_file.exists() or not Path("/proc/self").exists():
            return
        pid = pid_file.read_text().partition("\n")[0].lstrip("-")
        # We have the lock, so no server of ours runs here; but one that somebody started by hand might.
        try:
            in_use = self._data.samefile(f"/proc/{pid}/cwd")
        except PermissionError:
            return  # We cannot tell, so PostgreSQL's own check decides.
        except OSError:
            in_use = False
        if in_use:
            raise UserError(f"Another PostgreSQL (process {pid}) is running on {self._data}. Stop it first.")
        pid_file.unlink()
