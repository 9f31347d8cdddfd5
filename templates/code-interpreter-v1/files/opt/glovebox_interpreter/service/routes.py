"""The HTTP routes. The host has already checked who is calling."""

import asyncio
import base64
import json
import re
import socket
from types import TracebackType
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler, stream_request_body

from ..protocol import Json
from .cell import Cell, first_of
from .contexts import Contexts
from .languages import language_named
from .refusal import Refusal

MAX_BODY_MIB = 16
# The sandbox's variables come in a header.
MAX_HEADER_BYTES = 2 * 2**20
# Proxies and HTTP clients give up on a response that stays silent.
KEEPALIVE_SECONDS = 30


@stream_request_body
class Route(RequestHandler):
    def initialize(self, contexts: Contexts, warm_up: asyncio.Task[None]) -> None:
        self.contexts, self.warm_up = contexts, warm_up
        self.abandoned: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._body = bytearray()

    def prepare(self) -> None:
        if environment := self.request.headers.get("Glovebox-Environment"):
            self.contexts.environment = json.loads(base64.b64decode(environment))

    def data_received(self, chunk: bytes) -> None:
        # The rest is still read, since a client that is sending does not look for an answer.
        if len(self._body) <= MAX_BODY_MIB * 2**20:
            self._body += chunk

    def on_connection_close(self) -> None:
        super().on_connection_close()
        if not self.abandoned.done():
            self.abandoned.set_result(None)

    def fields(self) -> Json:
        if len(self._body) > MAX_BODY_MIB * 2**20:
            raise Refusal(413, f"The request is over {MAX_BODY_MIB} MiB. Upload data as a file.")
        try:
            fields = json.loads(self._body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"The body is not valid JSON: {error}") from error
        if not isinstance(fields, dict):
            raise Refusal(400, "The body must be a JSON object.")
        return fields

    def answer(self, body: Json | list[Json]) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(body))

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1] if "exc_info" in kwargs else None
        if isinstance(error, Refusal):
            # For most statuses, the JavaScript SDK shows the reason and not the body.
            self.set_status(error.status, re.sub(r"[^ -~]|<", "?", str(error))[:300])
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.write(str(error).encode(errors="replace"))

    def log_exception(
        self, typ: type[BaseException] | None, value: BaseException | None, tb: TracebackType | None
    ) -> None:
        if not isinstance(value, Refusal):
            super().log_exception(typ, value, tb)


class Health(Route):
    async def get(self) -> None:
        await first_of(self.warm_up)
        if self.contexts.warm_up_error:
            raise Refusal(503, f"The first kernel could not be warmed up: {self.contexts.warm_up_error}")
        self.set_status(204)


class Execute(Route):
    async def post(self) -> None:
        fields = self.fields()
        code, context_id, language = (_text(fields, name) for name in ("code", "context_id", "language"))
        if code is None:
            raise Refusal(400, "The field code is missing.")
        if context_id and language:
            raise Refusal(400, "Give context_id or language, not both.")
        variables = _variables(fields.get("env_vars"))
        cell = Cell(code.removeprefix("\ufeff"), variables, self._write_now, self.abandoned, self._hang_up)
        context = (
            self.contexts.find(context_id)
            if context_id
            else self.contexts.default_for(language_named(language))
        )

        self.set_header("Content-Type", "application/x-ndjson")
        self.set_header("X-Accel-Buffering", "no")
        # The SDKs' timeout runs from the head, so it covers the wait for a turn too.
        await first_of(self._write_now(""), self.abandoned)
        running = asyncio.create_task(context.execute(cell, self.contexts.environment))
        while not await first_of(running, seconds=KEEPALIVE_SECONDS):
            await cell.send({"type": "keepalive"})
        await running
        await cell.send({"type": "end_of_execution"})

    def _write_now(self, text: str) -> asyncio.Future[None]:
        self.write(text)
        return self.flush()

    def _hang_up(self) -> None:
        connection: Any = self.request.connection
        connection.close()
        self.on_connection_close()


class AllContexts(Route):
    def get(self) -> None:
        self.answer(self.contexts.describe())

    async def post(self) -> None:
        fields = self.fields()
        context = await self.contexts.create(language_named(_text(fields, "language")), _text(fields, "cwd"))
        if self.abandoned.done():
            await self.contexts.remove(context)
        self.answer(context.describe())


class OneContext(Route):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(self.contexts.find(context_id))
        self.set_status(204)


class Restart(Route):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart(self.contexts.environment)
        self.set_status(204)


def _text(fields: Json, name: str) -> str | None:
    value = fields.get(name)
    if value is None:
        return None
    if not isinstance(value, str) or not _is_unicode(value):
        raise Refusal(400, f"The field {name} must be a string of whole characters.")
    return value


def _variables(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, dict) or not all(isinstance(value, str) for value in given.values()):
        raise Refusal(400, "The field env_vars must be an object whose values are strings.")
    for name, value in given.items():
        if not name or "=" in name or "\0" in name + value or not _is_unicode(name + value):
            raise Refusal(
                400,
                f"The variable {name[:40]!r} cannot be set: its name is empty or holds =, or it holds NUL.",
            )
    return given


def _is_unicode(text: str) -> bool:
    return re.search(r"[\ud800-\udfff]", text) is None


def serve(listener: socket.socket) -> None:
    async def run() -> None:
        contexts = Contexts()
        parts = {"contexts": contexts, "warm_up": contexts.warm_up()}
        routes = {
            "/health": Health,
            "/execute": Execute,
            "/contexts": AllContexts,
            "/contexts/([^/]+)": OneContext,
            "/contexts/([^/]+)/restart": Restart,
        }
        application = Application(
            [(path, route, parts) for path, route in routes.items()], log_function=lambda _: None
        )
        HTTPServer(application, max_header_size=MAX_HEADER_BYTES, max_body_size=2**40).add_socket(listener)
        await asyncio.Event().wait()

    asyncio.run(run())
