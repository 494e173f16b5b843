"""The listening socket, and its host names and URL."""

import errno
import ipaddress
import socket

from chatling.common.errors import ChatlingError


def create_listener(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes any free port."""
    if not 0 <= port <= 65535:
        raise ChatlingError(f"The port must be from 0 to 65535, not {port}.")
    if not host:  # to a socket, this would mean every network
        raise ChatlingError("The host is empty. Give 127.0.0.1 for this computer alone, or 0.0.0.0 for its networks.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be a host's
        number = getattr(error, "errno", None)
        if number in (errno.EADDRINUSE, errno.EACCES):
            state = "in use" if number == errno.EADDRINUSE else "reserved"
            raise ChatlingError(
                f"Port {port} is {state}. Choose another with --port, or any free one with --port 0."
            ) from error
        raise ChatlingError(
            f"Cannot listen on {host}. --host takes a name or an address of this computer, with no port."
        ) from error
    # Connections inherit this. Without it, a response's second write can wait for the first to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_bound_address(listener: socket.socket) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(listener.getsockname()[0])


def get_mdns_name() -> str:
    """This computer's name on a home network."""
    return socket.gethostname().lower().partition(".")[0] + ".local"


def list_host_names(listener: socket.socket, host: str) -> list[str]:
    """What a request may call this server, besides an IP address."""
    names = {"localhost", host.lower()} - {str(get_bound_address(listener))}
    return sorted(names if get_bound_address(listener).is_loopback else names | {get_mdns_name()})


def get_local_url(listener: socket.socket) -> str:
    """Where a browser on this computer finds the server."""
    address, port = get_bound_address(listener), listener.getsockname()[1]
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else address}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}"
