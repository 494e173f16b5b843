"""JSON in and out of HTTP, with errors in OpenAI's shape."""

import json

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from chatling.common.errors import ChatlingError
from chatling.server.completions import InvalidParameter, Json

MAX_BODY = 256 * 1024  # bytes
ERROR_TYPES = {429: "rate_limit_error", 500: "server_error"}


async def read_json(request: Request) -> object:
    too_large = HTTPException(413, f"The request is over {MAX_BODY // 1024} KiB. Send fewer or shorter messages.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():  # a chunked request does not say its length
            body += chunk
            if len(body) > MAX_BODY:
                raise too_large
        return json.loads(body)
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise ChatlingError(f"The request is not valid JSON in UTF-8: {error}.") from error


def make_json_response(content: Json, status: int = 200) -> Response:
    """In ASCII, since an error may quote half a character from the request, which UTF-8 cannot hold."""
    return Response(json.dumps(content), status, media_type="application/json")


def make_error_response(status: int, message: str, param: str | None = None) -> Response:
    error_type = ERROR_TYPES.get(status, "invalid_request_error")
    return make_json_response({"error": {"message": message, "type": error_type, "param": param, "code": None}}, status)


async def handle_error(_: Request, error: Exception) -> Response:
    """The response to an exception in a route."""
    if isinstance(error, ChatlingError):
        return make_error_response(400, str(error), error.name if isinstance(error, InvalidParameter) else None)
    if not isinstance(error, HTTPException):
        return make_error_response(500, "The server failed. Its terminal shows why.")
    routes = ". The API is POST /v1/chat/completions and GET /v1/models." if error.status_code in (404, 405) else ""
    response = make_error_response(error.status_code, error.detail + routes)
    response.headers.update(error.headers or {})
    return response
