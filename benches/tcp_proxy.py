"""A loopback TCP proxy that delays, withholds or cuts a host's traffic to PostgreSQL.

Usage: python3 tcp_proxy.py TARGET_PORT DELAY_MS. It prints its port and its process id.
"""

import asyncio
import os
import selectors
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, cast

Action = Literal["cut_reply", "pause_reply", "pause_request"]


@dataclass
class Trigger:
    """Acts once, at the first `marker` on a connection that has sent `request_bytes`.

    `cut_reply` closes that connection in place of the reply that has the marker, and `pause_reply`
    pauses the proxy before that reply. `pause_request` pauses it within a request, at the marker.
    """

    request_bytes: bytes
    marker: bytes
    action: Action
    fired: threading.Event = field(default_factory=threading.Event)

    def matches(self, data: bytes, is_request: bool) -> bool:
        """Return whether `data` fires this trigger."""
        has_direction = is_request == (self.action == "pause_request")
        return has_direction and not self.fired.is_set() and self.marker in data


class Endpoint(asyncio.Protocol):
    """One of the two sockets of a proxied connection, and the data that waits to be sent on it."""

    peer: "Endpoint"

    def __init__(self, proxy: "TcpProxy") -> None:
        self.proxy = proxy
        self.transport: asyncio.Transport | None = None
        # Each entry has the loop time at which it is due. Empty data stands for end of stream.
        self.outbox: deque[tuple[float, bytes]] = deque()
        self.is_blackholed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.proxy.endpoints.add(self)
        self.flush_outbox()

    def connection_lost(self, exc: Exception | None) -> None:
        self.proxy.endpoints.discard(self)
        self.peer.enqueue_data(b"")

    def abort_connection(self) -> None:
        """Close the socket, and discard unsent data."""
        if self.transport:
            self.transport.abort()

    def enqueue_data(self, data: bytes, delay_seconds: float = 0) -> None:
        """Send `data` on this socket after `delay_seconds`, and after all earlier data."""
        due_time = self.proxy.loop.time() + delay_seconds
        self.outbox.append((due_time, data))
        if delay_seconds:
            self.proxy.loop.call_at(due_time, self.flush_outbox, due_time)
        else:
            self.flush_outbox()

    def flush_outbox(self, minimum_time: float = 0) -> None:
        """Send the data that is due. A timer can fire early, so it passes its `minimum_time`."""
        if self.transport is None or self.proxy.is_paused or self.is_blackholed:
            return
        now = max(minimum_time, self.proxy.loop.time())
        while self.outbox and self.outbox[0][0] <= now and not self.transport.is_closing():
            if data := self.outbox.popleft()[1]:
                self.transport.write(data)
            else:
                self.transport.close()


class ServerEndpoint(Endpoint):
    """The socket to the target, on which replies arrive."""

    armed_trigger: Trigger | None = None

    async def connect_target(self) -> None:
        """Connect to the target, or else close the client's connection."""
        try:
            await self.proxy.loop.create_connection(
                lambda: self, "127.0.0.1", self.proxy.target_port
            )
        except OSError:
            self.peer.enqueue_data(b"")

    def data_received(self, data: bytes) -> None:
        if (trigger := self.armed_trigger) and trigger.matches(data, is_request=False):
            if trigger.action == "cut_reply":
                data = b""
            else:
                self.proxy.is_paused = True
            trigger.fired.set()
        self.peer.enqueue_data(data, self.proxy.delay_seconds)


class ClientEndpoint(Endpoint):
    """An accepted socket, on which requests arrive."""

    def __init__(self, proxy: "TcpProxy") -> None:
        super().__init__(proxy)
        self.peer = self.server = ServerEndpoint(proxy)
        self.server.peer = self
        self.connect_task = proxy.loop.create_task(self.server.connect_target())

    def data_received(self, data: bytes) -> None:
        if self.proxy.trigger and self.proxy.trigger.request_bytes in data:
            self.server.armed_trigger = self.proxy.trigger
        if (trigger := self.server.armed_trigger) and trigger.matches(data, is_request=True):
            if index := data.index(trigger.marker):
                self.server.enqueue_data(data[:index])
            self.proxy.is_paused, data = True, data[index:]
            trigger.fired.set()
        self.server.enqueue_data(data)


class TcpProxy:
    """Forwards `port` to `target_port` on a thread, and adds `delay_seconds` to each round trip."""

    def __init__(self, target_port: int, delay_seconds: float = 0) -> None:
        self.target_port, self.delay_seconds = target_port, delay_seconds
        # While true, nothing is forwarded in either direction, not even a close.
        self.is_paused = False
        self.trigger: Trigger | None = None
        self.endpoints: set[Endpoint] = set()
        # `select` has a timeout in microseconds; `epoll` would round the delay up to milliseconds.
        self.loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
        self.listener = self.loop.run_until_complete(
            self.loop.create_server(lambda: ClientEndpoint(self), "127.0.0.1", 0)
        )
        self.port: int = self.listener.sockets[0].getsockname()[1]
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def visit_endpoints(self, visit: Callable[[Endpoint], None]) -> None:
        """Call `visit` for each open endpoint on the proxy's thread, and wait for that."""

        async def visit_all() -> None:
            for endpoint in list(self.endpoints):
                visit(endpoint)

        asyncio.run_coroutine_threadsafe(visit_all(), self.loop).result()

    def list_source_ports(self) -> list[int]:
        """Return the local ports of the connections to the target."""
        return [
            endpoint.transport.get_extra_info("sockname")[1]
            for endpoint in self.endpoints.copy()
            if isinstance(endpoint, ServerEndpoint) and endpoint.transport
        ]

    def resume(self) -> None:
        """Deliver what was withheld, as TCP's retransmission does after a partition."""
        self.is_paused = False
        self.visit_endpoints(Endpoint.flush_outbox)

    def blackhole_connections(self) -> None:
        """Drop all further traffic of the connections that are open now."""

        def blackhole(endpoint: Endpoint) -> None:
            endpoint.is_blackholed = True

        self.visit_endpoints(blackhole)

    def close(self) -> None:
        """Close the listener and every connection, and end the thread."""
        self.loop.call_soon_threadsafe(self.listener.close)
        self.visit_endpoints(Endpoint.abort_connection)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()


if __name__ == "__main__":
    delay_proxy = TcpProxy(int(sys.argv[1]), float(sys.argv[2]) / 1000)
    print(delay_proxy.port, os.getpid(), flush=True)
    delay_proxy.thread.join()
