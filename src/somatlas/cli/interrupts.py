"""Ctrl-C ends the command within a second, whatever it is doing.

Python's KeyboardInterrupt is not enough. It waits for native code to return, and is lost when it is raised in a
callback or a destructor, of which the compiler has many.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from somatlas.io.output.drafts import abandon

STATUS = 130
_GRACE = 0.4  # seconds in which the command may end by itself


@contextmanager
def watch_for_ctrl_c() -> Iterator[None]:
    """Watch for Ctrl-C on another thread. This is for the whole life of a process that runs one command."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # it is ignored, as in a background job
        yield
        return
    pressed = threading.Event()

    def interrupt(*_: object) -> None:
        if not pressed.is_set():  # a second one would cut the cleaning up short
            pressed.set()
            raise KeyboardInterrupt

    def report_lost(lost: "sys.UnraisableHookArgs") -> None:
        if not pressed.is_set():
            sys.__unraisablehook__(lost)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())  # written to at once, even while the main thread is in native code
    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = report_lost
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    try:
        yield
    finally:
        if pressed.is_set():  # a library may have turned it into an error of its own
            _exit_at_once()


def _watch(reader: socket.socket) -> None:
    while signal.SIGINT not in reader.recv(64):
        pass
    time.sleep(_GRACE)
    _exit_at_once()


def _exit_at_once() -> None:
    try:
        abandon()
        if os.isatty(2) and os.name == "posix":
            os.write(2, b"\x1b[?25h")  # a progress bar hides the cursor
    finally:
        os._exit(STATUS)
