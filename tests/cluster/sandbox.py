"""A real SLURM with four pretend GPUs a node, in a network namespace that has only loopback."""

import os
import shutil
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.installed import unactivated_environment
from forks.environment import FRESH, forking

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter", "setpriv")
ACCOUNTING_PROGRAMS = ("slurmdbd", "sacctmgr", "mariadbd", "mariadb-install-db")
# Only a hang reaches this limit.
TIMEOUT_SECONDS = 600

SLURM_CONF = """
ClusterName=sandbox
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge=3600
JobRequeue=0
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:{gpu}:4 Features=fast
{more_nodes}PartitionName=main Nodes=ALL Default=YES
PartitionName=other Nodes=ALL
"""
SECOND_NODE_CONF = "NodeName=second NodeAddr=127.0.0.1 Port=6820 CPUs=16 RealMemory=64000 Gres=gpu:{gpu}:4\n"
ACCOUNTING_CONF = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=associations,limits,qos
"""
SLURMDBD_CONF = """
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def can_run_slurm(accounting=False):
    """Return whether this process is root, has SLURM's programs, and may make a network namespace."""
    programs = PROGRAMS + ACCOUNTING_PROGRAMS if accounting else PROGRAMS
    if not all(map(shutil.which, programs)) or os.geteuid() != 0:
        return False
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


class Slurm:
    """A private SLURM cluster: its daemons, and the programs that a test runs in its network namespace."""

    def __init__(self, folder, exit_stack):
        """Keep the cluster's files in `folder`. The ExitStack ends each started process when it closes."""
        self.folder, self._exit_stack = folder, exit_stack
        # This prefix runs a command in the cluster's network namespace.
        self._nsenter = []
        # This maps each process that must keep running to its log.
        self._watched = {}
        self.env = {
            k: v for k, v in unactivated_environment().items() if not k.startswith(("SLURM_", "PACSMOOTH_"))
        }
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")  # No command works without it.
        self.env.setdefault(FRESH, "--profile")  # Tests stop and interrupt Snakemake. Its jobs are forks.

    def boot(self, settings, gpu, accounting, second_node):
        """Write the config files, make the network namespace, start the daemons, and wait for idle nodes."""
        config = SLURM_CONF.replace("{more_nodes}", SECOND_NODE_CONF * second_node)
        self._write_config_files(config + ACCOUNTING_CONF * accounting + settings, gpu)
        # The second address lets getaddrinfo resolve where it would otherwise see no network.
        script = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && touch ready && exec sleep infinity"
        holder = self.start("unshare", "--net", "sh", "-c", script, log=self.folder / "namespace.log")
        self.wait_until((self.folder / "ready").exists)
        self._nsenter = ["nsenter", "--net", "--target", str(holder.pid)]
        files = (f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        self._start_daemon(
            "munged", "--foreground", "--force", f"--socket={self.folder}/munge.socket", *files
        )
        self.wait_until((self.folder / "munge.socket").exists)
        if accounting:
            self._start_accounting()
        self.start_controller()
        self._start_daemon("slurmd", "-D")
        if second_node:
            self.start("slurmd", "-D", "-N", "second", log=self.folder / "second.log")
        self.wait_until(
            lambda: self.call("sinfo", "--noheader", "--format=%T", check=False).split() == ["idle"]
        )

    def start_controller(self):
        self._controller = self._start_daemon("slurmctld", "-D")

    def stop_controller(self):
        del self._watched[self._controller]
        _terminate(self._controller)

    def start(self, *command, log, env=None):
        """Start a program in the log's folder and the cluster's namespace, and return its Popen.

        The program's output goes to `log`. The program ends with the cluster, or when the tests are killed.
        """
        with log.open("w") as file:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *self._nsenter, *command],
                cwd=log.parent,
                env=forking(self.env | (env or {})),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        self._exit_stack.callback(_terminate, process)
        self._watched[process] = log
        return process

    def finish(self, process, status=0):
        """Wait for a started program to end, assert that it has this exit status, and return its output."""
        log = self._watched.pop(process)
        self.wait_until(lambda: process.poll() is not None)
        assert process.returncode == status, log.read_text()
        return log.read_text()

    def call(self, *command, check=True):
        """Run a command in the cluster's namespace and return its stdout. With `check`, it must succeed."""
        done = subprocess.run(
            [*self._nsenter, *command], env=self.env, text=True, capture_output=True, timeout=TIMEOUT_SECONDS
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    def jobs(self):
        """Return each job that SLURM remembers as a dict of `scontrol`'s fields, the oldest first."""
        lines = self.call("scontrol", "--oneliner", "show", "job").splitlines()
        jobs = [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]
        return sorted(filter(None, jobs), key=lambda job: int(job["JobId"]))

    def wait_until(self, condition):
        """Return the first true value of `condition()`. Fail at a timeout, or if a started program ends."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            for process, log in self._watched.items():
                assert process.poll() is None, f"{process.args} ended early:\n{log.read_text()}"
                assert time.monotonic() < deadline, "\n".join(map(Path.read_text, self._watched.values()))
            time.sleep(0.3)
        return result

    def drain(self):
        """Close the partitions, cancel all jobs, and wait for their end. Jobs would outlive the daemons."""
        self._watched.clear()
        self.call("scontrol", "update", "PartitionName=main", "State=INACTIVE")
        self.call("scontrol", "update", "PartitionName=other", "State=INACTIVE")
        self.call("scancel", "--user=root")
        for _ in range(120):
            if not self.call("squeue", "--noheader"):
                return
            time.sleep(0.5)

    def _start_daemon(self, name, *arguments):
        """Start a program that logs to NAME.log in the cluster's folder, and return its Popen."""
        return self.start(name, *arguments, log=self.folder / f"{name}.log")

    def _start_accounting(self):
        """Start MariaDB and slurmdbd, and add the account `project`, whose QOS `two` allows two jobs."""
        folder = self.folder
        options = [
            "--no-defaults",
            f"--datadir={folder}/database",
            "--user=root",
            "--innodb-log-file-size=8M",
        ]
        options += ["--innodb-flush-method=nosync", "--debug-no-sync"]
        self.call(
            "mariadb-install-db", *options, "--skip-test-db", "--auth-root-authentication-method=normal"
        )
        self._start_daemon(
            "mariadbd", *options, "--bind-address=127.0.0.1", f"--socket={folder}/database.socket"
        )
        self.wait_until(lambda: "ready for connections" in (folder / "mariadbd.log").read_text())
        (folder / "slurmdbd.conf").touch(0o600)
        (folder / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(folder=folder))
        self._start_daemon("slurmdbd", "-D")
        self.wait_until(lambda: "normal" in self.call("sacctmgr", "show", "qos", check=False))
        for entry in (
            "cluster sandbox",
            "qos two MaxSubmitJobsPerUser=2",
            "account project",
            "user root Account=project QOS=two",
        ):
            self.call("sacctmgr", "--immediate", "add", *entry.split())

    def _write_config_files(self, config, gpu):
        """Write slurm.conf from the template, munge's key, and gres.conf with four pretend GPUs of a type."""
        folder = self.folder
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(
            config.format(folder=folder, gpu=gpu, host=socket.gethostname().split(".")[0])
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        for index in range(4):
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)
        (folder / "gres.conf").write_text(f"Name=gpu Type={gpu} File={folder}/gpu[0-3]\n")


@contextmanager
def running_slurm(settings="", gpu="pretend", accounting=False, second_node=False):
    """Start a private SLURM cluster, yield its Slurm object, and end its jobs and daemons afterwards.

    `settings` are more lines of slurm.conf. Of two lines that set one key, the later holds. `gpu` names the
    GPUs' type.
    """
    # The path of pytest's own temporary folder can be too long for a socket.
    with TemporaryDirectory(prefix="slurm-") as folder, ExitStack() as exit_stack:
        slurm = Slurm(Path(folder), exit_stack)
        slurm.boot(settings, gpu, accounting, second_node)
        try:
            yield slurm
        finally:
            slurm.drain()


def _terminate(process):
    """Send a process SIGTERM and wait for it to end. Kill it after 20 seconds."""
    process.terminate()
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
