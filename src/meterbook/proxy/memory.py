"""Bounds the memory that the bodies of all requests and replies take together.

A request that does not fit is refused, which costs nothing. A reply is already paid for, so one
that does not fit waits until there is room. One reply at a time may go past the bound, because
otherwise replies that have filled it between them could never finish.
"""

import asyncio

# Like its sockets' buffers, this much of each call is not counted. Small calls therefore go on
# while large ones fill the bound.
UNCOUNTED_BYTES = 2**16


class BodyMemory:
    def __init__(self, bytes_max: int) -> None:
        self.bytes_max = bytes_max
        self.used_bytes = 0
        self.past_the_bound: Share | None = None
        self.freed = asyncio.Event()


class Share:
    """The part of the memory that one call holds: first its request, and then its reply."""

    __slots__ = ("_counted", "_memory")

    def __init__(self, memory: BodyMemory) -> None:
        self._memory, self._counted = memory, 0

    def would_fit(self, size: int) -> bool:
        """Whether the call may hold `size` bytes in all. A call that is alone always may."""
        wanted, memory = size - UNCOUNTED_BYTES, self._memory
        others = memory.used_bytes - self._counted
        return wanted <= self._counted or not others or others + wanted <= memory.bytes_max

    def try_to_hold(self, size: int) -> bool:
        if size <= UNCOUNTED_BYTES and not self._counted:
            return True
        if fits := self.would_fit(size):
            self._count(size)
        return fits

    async def wait_to_hold(self, size: int) -> None:
        memory = self._memory
        while not self.try_to_hold(size):
            if memory.past_the_bound in (None, self):
                memory.past_the_bound = self
                self._count(size)
                return
            memory.freed.clear()
            await memory.freed.wait()

    def release(self) -> None:
        if self._counted:
            self._count(0)

    def _count(self, size: int) -> None:
        memory, before = self._memory, self._counted
        self._counted = max(0, size - UNCOUNTED_BYTES)
        memory.used_bytes += self._counted - before
        if self._counted < before:
            if not self._counted and memory.past_the_bound is self:
                memory.past_the_bound = None
            memory.freed.set()
