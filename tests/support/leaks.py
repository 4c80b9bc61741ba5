"""Fails the test that left something to the garbage collector, and not a later one.

An open file or process warns as it is collected. A socket warns only if its turn comes before that
of a client which would close it, so sockets are watched.
"""

import gc
import os
import socket
import weakref
from contextlib import suppress

_sockets, _watchers, _leaks = [], [], []


def watch_sockets():
    make = socket.socket.__init__

    def make_and_note(self, *arguments, **options):
        make(self, *arguments, **options)
        _sockets.append(weakref.ref(self))

    socket.socket.__init__ = make_and_note
    gc.callbacks.append(_around_a_collection)


def collect_leaks():
    """What survives is frozen, and so each collection walks only the objects of one test."""
    gc.collect()
    gc.freeze()
    found = _leaks.copy()
    _leaks.clear()
    _sockets.clear()
    return found


def _around_a_collection(phase, _):
    _watchers.clear()
    for alive in _sockets.copy() if phase == "start" else ():
        if connection := alive():
            with suppress(OSError):  # it is closed
                _watchers.append(_watch(connection))


def _watch(connection):
    number, name = connection.fileno(), repr(connection)
    opened = os.fstat(number)

    def collected(_):
        """This runs before any `__del__`. Another thread may have closed it meanwhile."""
        with suppress(OSError):
            if os.path.samestat(os.fstat(number), opened):
                _leaks.append(name)

    return weakref.ref(connection, collected)
