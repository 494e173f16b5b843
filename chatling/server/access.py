"""Who may use the server: the names that it answers to, and the web sites that may call it."""

import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from chatling.common.errors import ChatlingError

DEFAULT_PORTS = {"http": 80, "https": 443}


def make_security_headers(origins: Collection[str]) -> dict[str, str]:
    """For every response: the page loads only its own files, nothing becomes HTML, and only `origins` may frame it."""
    ancestors = " ".join(origins) or "'none'"
    return {
        "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        f"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors {ancestors}; "
        "require-trusted-types-for 'script'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",  # the next server on this port may be another program
    }


def find_refusal_reason(headers: Headers, names: Collection[str], origins: Collection[str]) -> str | None:
    """Why a request is refused, if it is. `names` are those allowed in the Host header, besides IP addresses."""
    host, origin = headers.get("host", ""), headers.get("origin")
    if not _is_allowed_host(host, names):
        return "This server does not answer to that name. Use its IP address, or start it with --allow-host NAME."
    # A browser sends Origin with every POST, even one whose answer the sending page is not allowed to read.
    if origin is not None and origin not in (f"http://{host}", f"https://{host}", *origins):
        return (
            "This server does not answer pages from other web sites, unless it is started with --allow-origin. "
            "A proxy in front of it must pass on the Host header."
        )
    return None


def _is_allowed_host(host: str, names: Collection[str]) -> bool:
    """A site can point its own name at this computer (DNS rebinding), but it cannot become an IP address."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in names:
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def parse_host_name(text: str) -> str:
    """A name as a browser spells it in the Host header."""
    name = text.lower()
    if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
        raise ChatlingError(
            f"{text!r} is not a host name such as bot.example.org. Give one name, with no https://, port, path or *. "
            "Write a name that has other letters than a to z in its xn-- form."
        )
    return name


def parse_origin(text: str) -> str:
    """A site's address as a browser spells it in the Origin header."""
    try:
        url = urlsplit(text)
        name, port = parse_host_name(url.hostname or ""), url.port
        default_port = DEFAULT_PORTS[url.scheme]
    except ValueError, KeyError, ChatlingError:
        raise ChatlingError(
            f"{text!r} is not the address of one site, such as https://example.org or http://localhost:3000. "
            "Write a name that has other letters than a to z in its xn-- form."
        ) from None
    origin = f"{url.scheme}://{name}" if port in (None, default_port) else f"{url.scheme}://{name}:{port}"
    if url.path.strip("/") or url.query or url.fragment or url.username:
        raise ChatlingError(f"Browsers cannot tell one page of a site from another. To allow them all, give {origin}.")
    return origin
