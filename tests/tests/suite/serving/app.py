"""Answers with the request's method, its path and its body in capitals."""

from componentize_py_types import Ok
from wit_world import exports
from wit_world.imports.types import (
    Fields,
    IncomingRequest,
    OutgoingBody,
    OutgoingResponse,
    ResponseOutparam,
)


class IncomingHandler(exports.IncomingHandler):
    def handle(self, request: IncomingRequest, outparam: ResponseOutparam) -> None:
        with request.consume() as upload, upload.stream() as stream:
            text = stream.blocking_read(100).decode().upper()
        method = type(request.method()).__name__.removeprefix("Method_").upper()
        response = OutgoingResponse(Fields())
        body = response.body()
        ResponseOutparam.set(outparam, Ok(response))
        with body.write() as output:
            output.blocking_write_and_flush(f"{method} {request.path_with_query()} {text}".encode())
        OutgoingBody.finish(body, None)
