"""`chatling serve`: a chat page and an OpenAI-style API."""

import argparse
import logging
import socket
from pathlib import Path

from chatling.cli.flags import add_model_arguments, get_model_argument
from chatling.cli.terminal import format_command, print_result, print_status
from chatling.common.errors import import_extra
from chatling.server.sockets import create_listener, get_bound_address, get_local_url, get_mdns_name, list_host_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, optional=True)
    help_text = "where to listen; 0.0.0.0 lets in everyone on your network (default: %(default)s, this computer alone)"
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help=help_text)
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 for any free one (default: %(default)s)")
    help_text = "let this site, such as https://example.org, show the chat and call the API; repeat it for more sites"
    parser.add_argument("--allow-origin", action="append", default=[], metavar="URL", help=help_text)
    help_text = "also answer to this name, such as a proxy's or host.docker.internal; repeat it for more names"
    parser.add_argument("--allow-host", action="append", default=[], metavar="NAME", help=help_text)
    help_text = "add each question and reply to this file, for `chatling review` (default: keep nothing)"
    parser.add_argument("--log", type=Path, metavar="FILE", help=help_text)


def run_command(args: argparse.Namespace) -> None:
    uvicorn = import_extra("uvicorn", "serve")
    import_extra("starlette", "serve")
    from chatling.server.access import parse_host_name, parse_origin

    origins = [parse_origin(origin) for origin in args.allow_origin]
    names = [parse_host_name(name) for name in args.allow_host]
    model = get_model_argument(args)
    with create_listener(args.host, args.port) as listener:  # a port in use shows before the bot loads
        from chatling.inference.bot import Bot
        from chatling.server.app import make_app
        from chatling.server.reloading import LiveBot

        is_local = Path(model).expanduser().is_dir() and args.revision is None
        bot = LiveBot(model) if is_local else Bot.from_pretrained(model, args.revision)
        name = Path(model).resolve().name  # visitors need not learn where the directory is
        app = make_app(bot, name, [*list_host_names(listener, args.host), *names], origins=origins, log=args.log)

        print_status(f"Serving {name}, with the API under /v1. Ctrl-C stops it. Chat at:")
        print_result(get_local_url(listener))
        if not get_bound_address(listener).is_loopback:
            print_status(
                "Anyone on your network can chat too, with no password, and the bot may recite its dialogues. "
                f"They open http://{get_mdns_name()}:{listener.getsockname()[1]}, or this computer's IP address."
            )
        if origins:
            _print_embed_script(listener, origins, names)
        if args.log:
            print_status(
                f"Questions are logged. To go through the unanswered ones: {format_command('review', model, args.log)}"
            )

        logger = logging.getLogger("chatling")  # it tells of a new bot, and of a log that cannot be written
        logger.addHandler(_StatusHandler())
        logger.setLevel(logging.INFO)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _print_embed_script(listener: socket.socket, origins: list[str], names: list[str]) -> None:
    public = [name for name in names if "." in name and not name.endswith((".internal", ".local"))]
    address = f"https://{public[0]}" if public else get_local_url(listener)
    print_status(f"For a chat bubble on {' or '.join(origins)}, put this line in the page:")
    print_result(f'<script src="{address}/embed.js" defer></script>')
    if not public:
        print_status(
            "That address works on this computer alone. For visitors, serve behind a proxy and add --allow-host NAME."
        )


class _StatusHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            print_status(record.getMessage())
        except OSError:  # the output may be a file on the same full disk as the log
            self.handleError(record)
