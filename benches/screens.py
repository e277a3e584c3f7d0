"""Full-screen programs on a 120x40 pseudo-terminal."""

import os
import select
import statistics
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyte
from harness import read_peak_memory_mb

DOWN, ENTER, ESCAPE, PAGE_DOWN = b"\x1b[B", b"\r", b"\x1b", b"\x1b[6~"
IDLE_TIMEOUT_SECONDS = 0.06


class Terminal:
    """Output is timestamped on arrival and emulated later, so emulation is not measured."""

    def __init__(self, master_fd: int, pid: int, started: float) -> None:
        self.master_fd, self.pid, self.started = master_fd, pid, started
        self.screen = pyte.Screen(120, 40)
        self.stream = pyte.ByteStream(self.screen)

    def _read_until_idle(
        self, idle_timeout: float = IDLE_TIMEOUT_SECONDS
    ) -> list[tuple[float, bytes]]:
        chunks: list[tuple[float, bytes]] = []
        while select.select([self.master_fd], [], [], idle_timeout if chunks else 20)[0]:
            chunks.append((time.perf_counter(), os.read(self.master_fd, 1 << 16)))
        if not chunks:
            raise RuntimeError("no output within 20 s:\n" + "\n".join(self.screen.display))
        return chunks

    def wait_for_text(self, expected: str, since: float, occurrence_count: int = 1) -> float:
        """Return the milliseconds from `since` to the last byte of output that shows `expected`.

        The output ends at the first pause of `IDLE_TIMEOUT_SECONDS` after `expected` appears.
        """
        while time.perf_counter() < since + 20:
            chunks = self._read_until_idle()
            for _, chunk in chunks:
                self.stream.feed(chunk)
            if "\n".join(self.screen.display).count(expected) >= occurrence_count:
                return (chunks[-1][0] - since) * 1e3
        raise RuntimeError(f"{expected} was never shown:\n" + "\n".join(self.screen.display))

    def measure_first_frame(self) -> float:
        """Return the milliseconds from process start to the last byte of a screen of list rows."""
        return self.wait_for_text("case-", self.started, occurrence_count=25)

    def measure_key_press(self, key: bytes, idle_timeout: float = IDLE_TIMEOUT_SECONDS) -> float:
        """Send `key`, and return the milliseconds to the last byte before `idle_timeout`."""
        before = self.screen.display
        sent = time.perf_counter()
        os.write(self.master_fd, key)
        chunks = self._read_until_idle(idle_timeout)
        for _, chunk in chunks:
            self.stream.feed(chunk)
        if self.screen.display == before:
            raise RuntimeError(f"{key!r} changed nothing:\n" + "\n".join(self.screen.display))
        return (chunks[-1][0] - sent) * 1e3

    def measure_key_press_until(self, key: bytes, expected: str) -> float:
        """Send `key`, and return the milliseconds to the last byte that shows `expected`."""
        sent = time.perf_counter()
        os.write(self.master_fd, key)
        return self.wait_for_text(expected, sent)

    def measure_repaint(self, key: bytes = DOWN, press_count: int = 15) -> float:
        """Return the median of `press_count` calls of `measure_key_press`."""
        return statistics.median(self.measure_key_press(key) for _ in range(press_count))

    def read_peak_memory_mb(self) -> float:
        """Return the program's peak resident memory so far."""
        return read_peak_memory_mb(self.pid)


@contextmanager
def spawn_in_terminal(command: list[str], stdin: Path | None = None) -> Iterator[Terminal]:
    """Start `command` in a new session, with a pseudo-terminal as its controlling terminal."""
    master_fd, slave_fd = os.openpty()
    termios.tcsetwinsize(slave_fd, (40, 120))
    environment = os.environ | {"TERM": "xterm-256color"}
    redirect = '< "$0"' if stdin else ""
    # The shell opens the terminal to acquire it, prints a dot, waits for a line, and calls exec.
    script = f'exec <>{os.ttyname(slave_fd)} >&0 2>&0; printf .; read x; exec "$@" {redirect}'
    with subprocess.Popen(
        ["sh", "-c", script, str(stdin), *command], env=environment, start_new_session=True
    ) as child:
        try:
            os.read(master_fd, 1)
            time.sleep(0.02)
            started = time.perf_counter()
            os.write(master_fd, b"\n")
            yield Terminal(master_fd, child.pid, started)
        finally:
            child.kill()
            os.close(master_fd)
            os.close(slave_fd)
