"""Holding back Ctrl-C, and a scheduler's request to end, until the run has been saved."""

import signal
import threading
from typing import Any

import jax


class HeldSignals:
    """The first signal waits in `pending` for `deliver`; a second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.pending = 0
        self._handlers: dict[int, Any] = {}

    def hold(self) -> None:
        if self._handlers or self.pending or threading.current_thread() is not threading.main_thread():
            return
        # Between hosts, SIGTERM belongs to JAX's preemption service.
        for number in (
            (signal.SIGINT,) if jax.distributed.is_initialized() else (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        ):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._note)

    def _note(self, number: int, frame: Any) -> None:
        self.pending = number
        # Only a second Ctrl-C means "now": a scheduler or `timeout` may send its one request twice.
        if number == signal.SIGINT:
            self.release()

    def release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def deliver(self) -> None:
        """Stop holding, and let the program's own handler have the signal, if one came."""
        self.release()
        number, self.pending = self.pending, 0
        if number:
            signal.raise_signal(number)
