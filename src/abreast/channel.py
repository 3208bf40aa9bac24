"""Length-prefixed messages over a stream socket, for both of its ends."""

import socket
import struct
from typing import Any, Generic, TypeVar

from msgspec import msgpack

Incoming = TypeVar("Incoming")

_LENGTH = struct.Struct("<I")
_READ_BYTES = 1 << 16


class Channel(Generic[Incoming]):
    """Never blocks: the owner polls `socket`, and calls `flush` again for as long as it returns False."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        connection.setblocking(False)
        self.socket = connection
        self._encode_into = msgpack.Encoder().encode_into
        self._decode = msgpack.Decoder(incoming).decode
        self._unsent = bytearray()
        self._unread = bytearray()

    def post(self, message: object) -> None:
        """Queues a message, so that one system call can carry many."""
        unsent = self._unsent
        start = len(unsent)
        self._encode_into(message, unsent, start + _LENGTH.size)
        _LENGTH.pack_into(unsent, start, len(unsent) - start - _LENGTH.size)

    def flush(self) -> bool:
        """Sends what the socket will take, and says whether that was everything."""
        if self._unsent:
            try:
                del self._unsent[: self.socket.send(self._unsent, socket.MSG_NOSIGNAL)]
            except BlockingIOError:
                pass
            except ConnectionError:
                self._unsent.clear()  # `receive` reports the end.
        return not self._unsent

    def receive(self) -> list[Incoming]:
        """The whole messages that have arrived. Raises `EOFError` when the other end is gone."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        unread = self._unread
        unread += data
        messages, start = [], 0
        while (body := start + _LENGTH.size) <= len(unread):
            end = body + _LENGTH.unpack_from(unread, start)[0]
            if end > len(unread):
                break
            messages.append(self._decode(unread[body:end]))
            start = end
        del unread[:start]
        return messages
