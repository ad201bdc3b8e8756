"""Ending a command as Ctrl-C does when a scheduler or a closed terminal asks, so that its work is saved."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_NUMBERS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Termination:
    """A signal handler. `number` is the signal that came, or 0."""

    def __init__(self) -> None:
        self.number = 0

    def __call__(self, number: int, frame: Any) -> None:
        if not self.number:  # `timeout` sends its signal twice, and the second must not break off the saving
            self.number = number
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def as_ctrl_c(self) -> Iterator[None]:
        for number in _NUMBERS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # not under nohup, say
                signal.signal(number, self)
        try:
            yield
        finally:
            _restore_defaults()


def _restore_defaults() -> None:
    for number in _NUMBERS:
        if isinstance(signal.getsignal(number), Termination):
            signal.signal(number, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):  # a simulator's pool ends its workers with SIGTERM
    os.register_at_fork(after_in_child=_restore_defaults)
