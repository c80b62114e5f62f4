"""Controls Monado's simulated headset. Each packet holds the whole state, in Monado 25's layout."""

import socket
import struct

_PACKET_BYTES = 376
_CONTROLLER_OFFSETS = {"left": 136, "right": 256}
_FIELDS = {
    "orientation": (0, "4f"),
    "position": (16, "3f"),
    "trigger": (72, "f"),
    "grip": (76, "f"),
    "stick": (84, "2f"),
    "active": (105, "?"),
    "a": (108, "?"),
    "b": (110, "?"),
}


class Remote:
    def __init__(self):
        self._socket = socket.create_connection(("127.0.0.1", 4242), timeout=60)
        with self._socket.makefile("rb") as stream:
            self._packet = bytearray(stream.read(2 * _PACKET_BYTES)[:_PACKET_BYTES])  # the reset state is first
        assert round(struct.unpack_from("<3f", self._packet, _CONTROLLER_OFFSETS["right"] + 16)[1], 3) == 1.3, (
            "unknown packet layout"
        )
        self._packet[:8] = b"mndrmt3\0"

    def set_controller(self, hand, **fields):
        for name, value in fields.items():
            offset, layout = _FIELDS[name]
            values = value if isinstance(value, tuple) else (value,)
            struct.pack_into("<" + layout, self._packet, _CONTROLLER_OFFSETS[hand] + offset, *values)
        self._socket.sendall(self._packet)

    def close(self):
        self._socket.close()
