"""The web application: its routes, and the checks that a request passes on its way to them."""

import json
import time
from collections.abc import AsyncIterator, Collection
from importlib.resources import files
from itertools import islice
from os import PathLike
from pathlib import PurePath
from weakref import WeakValueDictionary

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from chatling.common.errors import ChatlingError
from chatling.inference.bot import Bot
from chatling.review.log import QuestionLog
from chatling.server import scheduling
from chatling.server.access import find_refusal_reason, make_security_headers, parse_origin
from chatling.server.completions import Completion, Json
from chatling.server.reloading import LiveBot
from chatling.server.responses import handle_error, make_error_response, make_json_response, read_json

PAGE = files("chatling.server") / "page"
# The types are spelt out because Python's guess comes from the registry on Windows, where it can be wrong.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
EXAMPLES, EXAMPLE_LENGTH = 4, 80  # how many taught questions the page offers, and the most characters in one


def make_app(
    bot: Bot | LiveBot,
    name: str,
    host_names: Collection[str] = ("localhost",),
    *,
    origins: Collection[str] = (),
    log: str | PathLike[str] | None = None,
) -> ASGIApp:
    """An ASGI application that serves `bot` as the model `name`.

    The sites in `origins` may call the API and show the page. Questions and replies are added to the file `log`.
    """
    origins = [parse_origin(origin) for origin in origins]
    routes = _make_api_routes(bot, name, None if log is None else QuestionLog(log))
    routes += _make_page_routes(embeddable=bool(origins))
    handlers = dict.fromkeys((ChatlingError, HTTPException, Exception), handle_error)
    app = _limit_clients(Starlette(routes=routes, exception_handlers=handlers))
    if origins:
        app = CORSMiddleware(app, origins, ["GET", "POST"], allow_headers=["*"])  # OpenAI's client sends many
    return _check_access(app, [name.lower() for name in host_names], origins)


def _make_api_routes(source: Bot | LiveBot, name: str, log: QuestionLog | None) -> list[Route]:
    created = int(time.time())

    async def get_latest_bot() -> Bot:
        return await source.get_latest_bot() if isinstance(source, LiveBot) else source

    async def describe_model() -> Json:
        bot = await get_latest_bot()
        standard = {"id": name, "object": "model", "created": created, "owned_by": "chatling"}
        return standard | {
            "sampling": vars(bot.files.sampling),
            "examples": _list_examples(bot),
            "logged": log is not None,
        }

    async def list_models(_: Request) -> Response:
        return make_json_response({"object": "list", "data": [await describe_model()]})

    async def get_model(_: Request) -> Response:
        return make_json_response(await describe_model())  # any name means the one bot, as it does in a completion

    async def create_completion(request: Request) -> Response:
        body = await read_json(request)
        completion = Completion(await get_latest_bot(), name, body, log)
        client: scheduling.Client = request.scope["chatling.client"]
        if completion.request.get("stream"):
            unbuffered = {"X-Accel-Buffering": "no"}  # or nginx would buffer the stream
            return StreamingResponse(
                _stream_events(completion, client), headers=unbuffered, media_type="text/event-stream"
            )
        async for _ in client.run_time_sliced(completion.generate_deltas()):
            if await request.is_disconnected():
                return Response(status_code=499)  # which nobody reads
        return make_json_response(completion.get_response())

    return [
        Route("/v1/models", list_models),
        Route("/v1/models/{id:path}", get_model),
        Route("/v1/chat/completions", create_completion, methods=["POST"]),
    ]


def _list_examples(bot: Bot) -> list[str]:
    """The first taught questions that fit on a button."""
    return list(islice((question for question in bot.questions if len(question) <= EXAMPLE_LENGTH), EXAMPLES))


async def _stream_events(completion: Completion, client: scheduling.Client) -> AsyncIterator[str]:
    async for chunks in client.run_time_sliced(completion.generate_chunks()):
        yield "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks if chunk)
    yield "data: [DONE]\n\n"


def _make_page_routes(embeddable: bool) -> list[Route]:
    def make_route(path: str, file: str) -> Route:
        for_other_sites = embeddable and file == "embed.js"
        headers = {"Cross-Origin-Resource-Policy": "cross-origin"} if for_other_sites else {}

        async def serve_file(_: Request) -> Response:
            return Response((PAGE / file).read_bytes(), headers=headers, media_type=MEDIA_TYPES[PurePath(file).suffix])

        return Route(path, serve_file)

    names = [file.name for file in PAGE.iterdir() if PurePath(file.name).suffix in MEDIA_TYPES]
    return [make_route("/", "index.html"), *(make_route(f"/{name}", name) for name in names)]


def _limit_clients(app: ASGIApp) -> ASGIApp:
    """Attach the client to each request, and refuse the request if that client has MAX_REQUESTS open."""
    clients: WeakValueDictionary[str, scheduling.Client] = WeakValueDictionary()  # an idle client is forgotten

    async def count_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":  # only a completion runs the model
            return await app(scope, receive, send)
        host, _port = scope.get("client") or ("", 0)
        client = clients.setdefault(scheduling.get_client_key(host), scheduling.Client())
        if client.open_request_count >= scheduling.MAX_REQUESTS:
            refusal = make_error_response(
                429, f"You have {client.open_request_count} replies on their way. Wait for one to end."
            )
            refusal.headers["Retry-After"] = "1"
            return await refusal(scope, receive, send)
        client.open_request_count += 1
        try:
            await app({**scope, "chatling.client": client}, receive, send)
        finally:
            client.open_request_count -= 1

    return count_request


def _check_access(app: ASGIApp, host_names: Collection[str], origins: Collection[str]) -> ASGIApp:
    """Refuse other hosts and origins, and add the security headers to every response."""
    security = make_security_headers(origins)

    async def check_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in security.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = find_refusal_reason(Headers(scope=scope), host_names, origins) if scope["type"] == "http" else None
        respond = make_error_response(403, refusal) if refusal else app
        await respond(scope, receive, send_with_headers)

    return check_request
