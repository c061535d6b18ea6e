"""The fork server's client. Python imports this module as it starts, before it runs any program.

For a program of the project, this process asks the server for a fork that runs the program. It then passes
each signal on to the fork's process group, and ends as the fork does.
"""

import marshal
import os
import re
import signal
import socket
import sys


def can_be_forked():
    """Return whether this command should run as a fork, and a fork would behave as a new process does."""
    command, fresh = " ".join(sys.orig_argv[1:]) + " ", os.environ.get("TESTS_FRESH")
    if not re.match(os.environ["TESTS_FORKED"], command) or (fresh and re.search(fresh, command)):
        return False
    # A folder that a test has put on the search path may be meant to hide a library.
    added = set(os.environ["PYTHONPATH"].split(":")) - {"", *os.environ["TESTS_SEARCH_PATH"].split(":")}
    may_hide = any(not os.access(f"{folder}/pacsmooth", os.F_OK) for folder in added)
    # A fork gets only the standard streams. The fourth file is the listing itself.
    has_other_files = len(os.listdir("/proc/self/fd")) > 4  # noqa: PTH208 (pathlib is slow to import)
    return not (may_hide or has_other_files)


def run_in_fork_and_exit():
    """Have the server run this process's program, pass signals on, and end with that program's status."""
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.environ["TESTS_FORK_SERVER"])
    folder_and_network = [os.open(path, os.O_RDONLY) for path in (".", "/proc/self/ns/net")]
    socket.send_fds(server, [b"\0"], [0, 1, 2, *folder_and_network])
    sys_attributes = {
        name: getattr(sys, name) for name in ("argv", "orig_argv", "path", "executable", "prefix")
    }
    server.sendall(marshal.dumps((sys_attributes, dict(os.environ))))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: server.send(bytes([received])))
    status = int(server.recv(8))
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


if can_be_forked():
    run_in_fork_and_exit()
