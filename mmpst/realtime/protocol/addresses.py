"""The addresses of sinks, which the service and RecordReader share."""

import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from mmpst.errors import InputError
from mmpst.realtime.protocol.memory_map import get_segment_path

_MAX_OFFSET = 2**46


class MemoryAddress(NamedTuple):
    path: Path
    offset: int = 0


class UdpAddress(NamedTuple):
    family: socket.AddressFamily
    endpoint: tuple

    def open_socket(self) -> socket.socket:
        udp_socket = socket.socket(self.family, socket.SOCK_DGRAM)
        udp_socket.setblocking(False)
        return udp_socket


def parse_address(url: str) -> MemoryAddress | UdpAddress:
    scheme, _, location = url.partition('://')
    if scheme.lower() == 'shm':
        return MemoryAddress(get_segment_path(location))
    try:
        if scheme.lower() == 'file':
            path, _, offset = location.partition('?offset=')
            address = MemoryAddress(Path(path), int(offset or '0', 0))
            if path and 0 <= address.offset <= _MAX_OFFSET and address.offset % 8 == 0:
                return address
        elif scheme.lower() == 'udp' and (parts := urlsplit(url)).hostname and parts.port:
            entries = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_DGRAM)
            ipv4_entries = [entry for entry in entries if entry[0] == socket.AF_INET]
            family, *_, endpoint = (ipv4_entries or entries)[0]
            return UdpAddress(family, endpoint)
    except socket.gaierror as error:
        raise InputError(f'{url}: {error.strerror}; check the host name.') from None
    except ValueError:
        pass
    raise InputError(
        f'{url}: is not a valid address; write shm://NAME, udp://HOST:PORT, file://PATH, or '
        'file://PATH?offset=BYTES with a multiple of 8 up to 2^46.'
    )
