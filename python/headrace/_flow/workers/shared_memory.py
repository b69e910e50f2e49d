"""Messages between two processes of one machine. They alternate, so each needs one block.

A block has no name, and is passed as a descriptor. The system frees it with its last user,
however that ends.
"""

import mmap
import os
import pickle
import socket
import struct
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64
_SMALLEST_BLOCK = 1 << 20
_MOST_KEPT_BLOCKS = 4
_NOTICE = struct.Struct("qq?")
"""The pickle's size, the number of buffers, and whether the other's block has been kept."""


def _lay_out(sizes: list[int]) -> tuple[list[int], int]:
    starts = []
    end = 0
    for size in sizes:
        starts.append(end)
        end += -(-size // _ALIGNMENT) * _ALIGNMENT
    return starts, end


class Channel:
    """Raises `EOFError` or `ConnectionError` once the other end has gone.

    With `zero_copy`, arrays are read where they lie. If one is still in use at the next `notify`,
    its block is kept, and the other end takes a new one. Without, they are copied out.
    """

    def __init__(self, end: socket.socket, *, zero_copy: bool) -> None:
        self.socket = end
        self._zero_copy = zero_copy
        self._outgoing: NDArray[np.uint8] | None = None
        self._unsent_block: int | None = None
        self._written = (0, 0)
        self._incoming: mmap.mmap | None = None
        self._viewed: weakref.ref[NDArray[np.uint8]] | None = None
        self._kept: list[weakref.ref[NDArray[np.uint8]]] = []

    def write(self, message: Any) -> None:
        """The block gets the sizes of the buffers, the pickle, and then the buffers."""
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(message, 5, buffer_callback=buffers.append)
        views = [memoryview(data), *(buffer.raw() for buffer in buffers)]
        parts = [np.frombuffer(view, np.uint8) for view in views]
        parts.insert(0, np.array([len(part) for part in parts[1:]], np.int64).view(np.uint8))
        starts, end = _lay_out([len(part) for part in parts])
        if self._outgoing is None or len(self._outgoing) < end:
            size = max(_SMALLEST_BLOCK, 1 << (end - 1).bit_length())
            self._close_unsent()
            self._unsent_block = os.memfd_create("headrace")
            os.ftruncate(self._unsent_block, size)
            self._outgoing = np.frombuffer(mmap.mmap(self._unsent_block, size), np.uint8)
        for start, part in zip(starts, parts, strict=True):
            self._outgoing[start : start + len(part)] = part
        self._written = len(data), len(buffers)

    def notify(self) -> None:
        """Hands over what was written."""
        viewed = self._viewed
        self._viewed = None
        keeps = viewed is not None and viewed() is not None
        self._kept = [each for each in (*self._kept, viewed) if each and each() is not None]
        new = [] if self._unsent_block is None else [struct.pack("i", self._unsent_block)]
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, each) for each in new]
        self.socket.sendmsg([_NOTICE.pack(*self._written, keeps)], rights, socket.MSG_NOSIGNAL)
        self._close_unsent()

    def receive(self) -> Any:
        notice, descriptors, _, _ = socket.recv_fds(self.socket, _NOTICE.size, 1)
        if not notice:
            raise EOFError
        for descriptor in descriptors:
            self._incoming = mmap.mmap(descriptor, 0)
            os.close(descriptor)
        size, count, is_kept = _NOTICE.unpack(notice)
        if is_kept:
            self._outgoing = None
        assert self._incoming is not None
        block = np.frombuffer(self._incoming, np.uint8)
        sizes = [8 * count, size, *block[: 8 * count].view(np.int64).tolist()]
        places = zip(_lay_out(sizes)[0], sizes, strict=True)
        _, data, *buffers = (block[start : start + length] for start, length in places)
        if buffers and self._zero_copy and len(self._kept) < _MOST_KEPT_BLOCKS:
            self._viewed = weakref.ref(block)
        else:
            buffers = [buffer.copy() for buffer in buffers]
        return pickle.loads(data.data, buffers=buffers)

    def _close_unsent(self) -> None:
        if self._unsent_block is not None:
            os.close(self._unsent_block)
            self._unsent_block = None

    def close(self) -> None:
        self.socket.close()
        self._close_unsent()
        self._outgoing = None
        self._incoming = None
