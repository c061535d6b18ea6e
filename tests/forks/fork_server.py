"""A process that imports the libraries once, and runs each job, command and Snakemake in a fork of itself.

Most of these would spend seconds on imports, and far less on their work. sitecustomize.py sends them here.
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
status = 1


def preload():
    from pacsmooth.bundle import BUNDLE
    from pacsmooth.planning.list_code import unlisted
    from pacsmooth.planning.plan import Plan
    from pacsmooth.planning.study import Study

    for name in LIBRARIES.split():
        import_module(name)
    for script in BUNDLE.glob("workflow/scripts/*.py"):
        runpy.run_path(str(script))
    unlisted()  # This and a plan leave the library's syntax and fingerprints in memory.
    Plan(Study({})).figure("fig1")


def serve(listener):
    """Returns a client's connection, in a fork. The server itself exits when its input is closed."""
    is_loaded = False
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        if not is_loaded:  # Not before, since most tests start no program.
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
    """Returns the client's files and request, in a fork. This process tells the client how that ends."""
    _, files, _, _ = socket.recv_fds(connection, 1, 5)
    request = marshal.load(connection.makefile("rb", buffering=0))
    fork = os.fork()
    if not fork:
        connection.close()
        return files, *request
    os.setpgid(fork, fork)

    def pass_signals_on():
        with suppress(OSError):
            while number := connection.recv(1):
                os.killpg(fork, number[0])
            os.killpg(fork, signal.SIGKILL)  # The client was killed.

    threading.Thread(target=pass_signals_on).start()
    with suppress(OSError):
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    os._exit(0)


def take_the_clients_place(files, of_sys, environment):
    *streams, folder, network = files
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.fchdir(folder)
    if not os.path.samestat(os.fstat(network), Path("/proc/self/ns/net").stat()):  # That of a test's SLURM.
        assert ctypes.CDLL(None).setns(network, 0) == 0
    for file in files:
        os.close(file)
    os.environ.clear()
    os.environ.update(environment)
    vars(sys).update(of_sys)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    tempfile.tempdir = None


def forget_what_was_settled_on_import():
    import numpy as np
    import torch

    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
    torch.default_generator.seed()
    np.random.seed()  # noqa: NPY002
    invalidate_caches()
    if PathFinder.find_spec("pacsmooth").origin != sys.modules["pacsmooth"].__file__:  # A clone or a wheel.
        for name in [name for name in sys.modules if name.partition(".")[0] == "pacsmooth"]:
            del sys.modules[name]


def run_program():
    words = sys.orig_argv[1:]
    if words[0] == "-P":
        del words[0]
    else:
        sys.path.insert(0, str(Path.cwd() if words[0] == "-m" else Path(words[0]).resolve().parent))
    forget_what_was_settled_on_import()
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        exec(words[1], {"__name__": "__main__"})
    else:
        runpy.run_path(words[0], run_name="__main__")


def exit_status_of(program):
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
def leave():
    """Registered first, this runs last. It spares the second that Python takes to dismantle the libraries."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


take_the_clients_place(*supervise(serve(socket.socket(fileno=int(sys.argv[1])))))
status = exit_status_of(run_program)
