"""A process that imports the libraries once, and runs each job, command and Snakemake in a fork of itself.

Most of these programs would spend seconds on imports, and far less on their work. The client, in
sitecustomize.py, sends them here. For each client the server forks a supervisor, which forks the program.
"""

import atexit
import ctypes
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path

LIBRARIES = """
torch torch._dynamo scipy.stats onnx onnxruntime onnxscript seaborn matplotlib.backends.backend_pdf
snakemake.cli snakemake.workflow snakemake.report.html_reporter smart_open yte ipykernel.kernelapp
pacsmooth.planning.cost.summary pacsmooth.reports.run
"""
exit_status = 1


def preload():
    """Import the libraries and the workflow's scripts, and fill the caches that every job would fill."""
    from pacsmooth.bundle import BUNDLE
    from pacsmooth.planning.list_code import unlisted_fingerprints
    from pacsmooth.planning.plan import Plan
    from pacsmooth.planning.study import Study

    for name in LIBRARIES.split():
        import_module(name)
    for script in BUNDLE.glob("workflow/scripts/*.py"):
        runpy.run_path(str(script))
    unlisted_fingerprints()  # This call and a plan leave the library's syntax and fingerprints in memory.
    Plan(Study({})).figure("fig1")
    # A preflight times each activity for seconds, and the tests' networks need far less to show their rate.
    import_module("pacsmooth.jobs.preflight.rehearsal")._TIMED_SECONDS = 0.2


def serve(listener):
    """Fork for each client that connects, and in the fork return the client's connection.

    The server itself never returns. It exits when its standard input is closed.
    """
    is_loaded = False
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        if not is_loaded:  # The imports wait for the first client, since most tests start no program.
            gc.disable()
            preload()
            gc.freeze()
            gc.set_threshold(50_000)
            gc.enable()
            is_loaded = True
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return connection
        connection.close()
        os.waitpid(-1, os.WNOHANG)
    os._exit(0)


def supervise(connection):
    """Read a client's request and fork. In the fork, return (descriptors, attributes of sys, environment).

    The parent never returns. It passes the client's signals on, and sends the client the fork's exit status.
    """
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 5)
    request = marshal.load(connection.makefile("rb", buffering=0))
    fork = os.fork()
    if not fork:
        connection.close()
        return descriptors, *request
    os.setpgid(fork, fork)

    def pass_signals_on():
        """Send the fork's process group each signal that the client reports, and SIGKILL once it is gone."""
        with suppress(OSError):
            while number := connection.recv(1):
                os.killpg(fork, number[0])
            os.killpg(fork, signal.SIGKILL)

    threading.Thread(target=pass_signals_on).start()
    with suppress(OSError):
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    os._exit(0)


def adopt_client_state(descriptors, sys_attributes, environment):
    """Take on the client's streams, working folder, network namespace, environment and `sys` attributes."""
    *streams, folder, network = descriptors
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.fchdir(folder)
    # The client may be in the network namespace of a test's SLURM.
    if not os.path.samestat(os.fstat(network), Path("/proc/self/ns/net").stat()):
        assert ctypes.CDLL(None).setns(network, 0) == 0
    for descriptor in descriptors:
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    vars(sys).update(sys_attributes)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    tempfile.tempdir = None


def reset_import_time_state():
    """Set torch's threads and new random seeds, and unload pacsmooth if the client has another copy."""
    import numpy as np
    import torch

    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
    torch.default_generator.seed()
    np.random.seed()  # noqa: NPY002
    invalidate_caches()
    if PathFinder.find_spec("pacsmooth").origin != sys.modules["pacsmooth"].__file__:  # As in a clone.
        for name in [name for name in sys.modules if name.partition(".")[0] == "pacsmooth"]:
            del sys.modules[name]


def run_program():
    """Run the module, code or script on the client's command line, as the Python interpreter would."""
    words = sys.orig_argv[1:]
    if words[0] == "-P":
        del words[0]
    else:
        sys.path.insert(0, str(Path.cwd() if words[0] == "-m" else Path(words[0]).resolve().parent))
    reset_import_time_state()
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        exec(words[1], {"__name__": "__main__"})
    else:
        runpy.run_path(words[0], run_name="__main__")


def exit_status_of(program):
    """Call `program`, print any error as the interpreter would, and return the exit status that follows."""
    try:
        program()
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


@atexit.register
def exit_at_once():
    """Flush the output and end the process, without the second that Python takes to dismantle the libraries.

    This handler is registered first, so it runs after every other handler of `atexit`.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_status)


adopt_client_state(*supervise(serve(socket.socket(fileno=int(sys.argv[1])))))
exit_status = exit_status_of(run_program)
