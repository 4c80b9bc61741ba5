"""Starts Meterbook's processes by forking one that has already imported everything.

A new interpreter spends over a second on imports, and `meterbook serve` is three of them. A forked
command is still a real process that signals can stop or kill, with its own arguments, environment,
folder and standard streams. `multiprocessing` has a fork server too, but the processes that it
starts cannot use it for children of their own.

A request is a connection to a Unix socket. It carries the three streams and one line of JSON. The
server answers with the id of the new process and, when that ends, with its exit code.
"""

import atexit
import gc
import json
import math
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, Popen

# Python, or a library as it is imported, reads these. A fork would miss a change to them.
_READ_AT_START = ("PYTHON", "SSL_", "LANG", "LC_")
_IMPORTED_LATE = (
    "alembic.command",
    "anyio._backends._asyncio",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "uvicorn.lifespan.off",
    "uvicorn.protocols.http.h11_impl",
    "uvloop",
)
_NUMBER_BYTES = 16
_CRASH = Path(__file__).with_name("crash.py")


def start(command, **options):
    """Like `subprocess.Popen`, which it falls back on for a command that it cannot fork."""
    return _start(_running_server, command, **options)


def _start(get_address, command, pass_fds=(), **options):
    program, *arguments = (str(word) for word in command if word != "-P")
    can_fork = (
        sys.platform == "linux"
        and program == sys.executable
        and " ".join(arguments).startswith(("-m meterbook", str(_CRASH)))
        and not pass_fds
        and _read_at_start(options.get("env") or os.environ) == _FIRST_SETTINGS
    )
    if not can_fork:
        return Popen(command, pass_fds=pass_fds, **options)
    return Forked(get_address(), arguments, **options)


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


_FIRST_ENV = dict(os.environ)
_FIRST_SETTINGS = _read_at_start(_FIRST_ENV)


class Forked:
    """The part of `subprocess.Popen` that the tests and the supervisor use."""

    def __init__(self, address, argv, env=None, cwd=None, bufsize=-1, **streams):
        # Falling back on a new interpreter would hide that the tests had become slow.
        assert streams.keys() <= {"stdin", "stdout", "stderr"}, "a fork lacks this option"
        self.args, self.returncode, self._lock = argv, None, threading.Lock()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        with ExitStack() as stack:
            descriptors = []
            for inherited, name in enumerate(("stdin", "stdout", "stderr")):
                stream = streams.get(name)
                if stream == PIPE:
                    reading, writing = os.pipe()
                    ends = os.fdopen(reading, "rb", bufsize), os.fdopen(writing, "wb", bufsize)
                    ours, stream = ends[::-1] if name == "stdin" else ends
                    setattr(self, name, ours)
                    stack.enter_context(stream)
                descriptors.append(stream.fileno() if stream else inherited)
            socket.send_fds(self._socket, [b"."], descriptors)
        request = {"argv": argv, "env": dict(env or os.environ), "cwd": cwd or Path.cwd()}
        self._socket.sendall(json.dumps(request, default=str).encode() + b"\n")
        self.pid = self._receive_number()

    def poll(self):
        with self._lock:
            if self.returncode is None and select.select([self._socket], [], [], 0)[0]:
                with self._socket:
                    self.returncode = self._receive_number()
        return self.returncode

    def wait(self, timeout=None):
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _receive_number(self):
        return int(self._socket.recv(_NUMBER_BYTES, socket.MSG_WAITALL))


@cache
def _running_server():
    """Returns its address. It stops when its input closes, so it cannot outlive this process."""
    stack = ExitStack()
    atexit.register(stack.close)
    address = stack.enter_context(tempfile.TemporaryDirectory(prefix="meterbook-")) + "/forks"
    command, root = [sys.executable, "-m", __name__, address], Path(__file__).parents[2]
    server = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, env=_FIRST_ENV, cwd=root))
    assert server.stdout.readline() == b"ready\n"
    return address


def _import_everything():
    import meterbook
    from meterbook.core.prices.catalogue import bundled_catalogue

    for module in pkgutil.walk_packages(meterbook.__path__, "meterbook."):
        if "__main__" not in module.name and ".migrations." not in module.name:
            import_module(module.name)
    for name in _IMPORTED_LATE:
        import_module(name)
    bundled_catalogue()
    gc.freeze()


def _serve(address):
    """Returns only in a new process, with the request that it is to run."""
    signal.signal(signal.SIGCHLD, _reap)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    listener.close()
                    return _fork_and_report(connection)
    os._exit(0)


def _reap(*_):
    """Ignoring the signal would also do, but `time` would then miss all that the children used."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_and_report(connection):
    """Forks once more. The parent only waits for the child, to report its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    for standard, descriptor in enumerate(descriptors):
        if pid == 0:
            os.dup2(descriptor, standard)
        os.close(descriptor)
    if pid == 0:
        return request
    with suppress(ConnectionError):  # whoever asked has been killed
        connection.sendall(b"%*d" % (_NUMBER_BYTES, pid))
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        connection.sendall(b"%*d" % (_NUMBER_BYTES, code))
    os._exit(0)


def _run(address, argv, env, cwd):
    class ForkingPopen(Popen):
        """Has the command's own children forked too."""

        def __new__(cls, command, **options):
            return _start(lambda: address, command, **options)

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    subprocess.Popen = ForkingPopen
    if argv[0] != "-m":
        sys.argv = argv
        runpy.run_path(argv[0], run_name="__main__")
        return
    _, module, *sys.argv[1:] = argv
    if module != "meterbook":  # runpy warns of a module that it finds already imported
        sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _run_and_exit(address, request):
    """Ends as Python does, but frees no object, which would copy each page of the server."""
    code = 0
    try:
        _run(address, **request)
    except SystemExit as ending:
        if not isinstance(code := ending.code or 0, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _import_everything()
    _run_and_exit(sys.argv[1], _serve(sys.argv[1]))
