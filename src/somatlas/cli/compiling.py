"""The notice that explains the wait when a kernel is not in the cache."""

from contextlib import AbstractContextManager

from somatlas.cli import terminal


def announce_compiling() -> AbstractContextManager[None]:
    """Return a context in which the first kernel that has to be compiled prints a note."""
    from numba.core import event

    class Announcer(event.Listener):
        has_announced = False

        def on_start(self, event: event.Event) -> None:
            if not self.has_announced and event.data["dispatcher"].py_func.__module__.startswith("somatlas."):
                self.has_announced = True
                terminal.note("somatlas: compiling kernels for this processor; later runs reuse them.")

        def on_end(self, event: event.Event) -> None:
            pass

    return event.install_listener("numba:compile", Announcer())
