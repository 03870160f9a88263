"""A lock has one holder at a time, also across machines, and a holder that has died blocks nobody.

Network file systems and S3 have no lock to rely on, so the holder keeps rewriting a numbered lease. Whoever sees it
stand still takes the next number, which only one can create. No clocks are compared.

`filelock.SoftFileLease` works in the same way, but only on a local path, and a workspace may lie on S3.
"""

import _thread
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from study.workspace.files import Location, create, is_on_network, read, remove_named

BEAT_SECONDS = 2
DEAD_SECONDS = 15
RELEASED = b"released"
LEASES = ".leases"


class Held(Exception):
    """Another process has the lock, and is alive."""


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call `action` in a thread, every so many seconds, for the length of the block. A failed call ends nothing."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            try:
                action()
            except Exception:  # not only OSError: botocore's connection errors are none
                logging.getLogger(__name__).debug("a repeated action failed, and the next may not", exc_info=True)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@dataclass(frozen=True)
class Lock:
    folder: Location
    name: str

    @contextmanager
    def held(self, wait: bool = True, is_last: bool = False) -> Iterator[None]:
        """Hold the lock for the block. Raises Held if another process has it, and this one must not `wait`.

        A holder that was taken for dead is interrupted, as by Ctrl-C. One that `is_last` deletes the lock's files, and
        their folder if that leaves it empty.
        """
        if isinstance(self.folder, Path):
            self._leases.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if kernel := self._kernel_lock():
                try:
                    stack.enter_context(kernel.acquire(timeout=-1 if wait else 1))
                except Timeout:
                    raise Held from None
            lease = self._take(wait)

            def beat() -> None:
                lease.write_bytes(self._signature())
                if self._latest()[0] > int(lease.name):
                    _thread.interrupt_main()

            try:
                with repeating(beat, BEAT_SECONDS):
                    yield
            finally:
                with suppress(Exception):  # a lease that is not released stands still, and is then taken over
                    if is_last:
                        remove_named(self.folder, [f"{self._leases.name}/{lease.name}", f"{self.name}.lock"])
                    else:
                        lease.write_bytes(RELEASED)

    def seems_held(self) -> bool:
        """Guess at once whether the lock is held, to tell people. The guess trusts the holder's clock."""
        _, content = self._latest()
        if (kernel := self._kernel_lock()) and self._is_over(content):
            try:
                with kernel.acquire(timeout=0):
                    return False
            except OSError as error:  # a workspace may be read-only
                return isinstance(error, Timeout)
        if content == RELEASED:
            return False
        last_beat = content.partition(b" ")[0]
        return not last_beat or time.time() - float(last_beat) < DEAD_SECONDS  # an empty lease is being rewritten

    @property
    def _leases(self) -> Location:
        return self.folder / f"{self.name}{LEASES}"

    def _kernel_lock(self) -> FileLock | None:
        """Return a kernel lock if the folder is on a local disk. It dies with its process, which spares the wait."""
        is_local = isinstance(self.folder, Path) and not is_on_network(self.folder)
        return FileLock(f"{self.folder}/{self.name}.lock") if is_local else None

    def _signature(self) -> bytes:
        return f"{time.time()} {socket.gethostname()}".encode()

    def _is_over(self, content: bytes) -> bool:
        """Say whether a lease has ended. To the kernel lock's holder, any from this machine is a dead process's."""
        is_from_this_machine = content.partition(b" ")[2] == socket.gethostname().encode()
        return content == RELEASED or (is_from_this_machine and self._kernel_lock() is not None)

    def _latest(self) -> tuple[int, bytes]:
        """Return the number and the content of the newest lease."""
        while numbers := [int(file.name) for file in self._leases.glob("[0-9]*")]:
            with suppress(FileNotFoundError):
                return max(numbers), read(self._leases / str(max(numbers)))
        return 0, RELEASED

    def _take(self, wait: bool) -> Location:
        """Create the next lease, once the newest has ended or has stood still for too long."""
        number, content = self._latest()
        unchanged_since = time.monotonic()
        while True:
            if self._is_over(content) or time.monotonic() - unchanged_since > DEAD_SECONDS:
                lease = self._leases / str(number + 1)
                if create(lease, self._signature()) and self._latest()[0] == number + 1:
                    (self._leases / str(number)).unlink(missing_ok=True)
                    return lease
            time.sleep(0.2)
            if (latest := self._latest()) != (number, content):
                number, content = latest
                if not wait and not self._is_over(content):
                    raise Held
                unchanged_since = time.monotonic()
