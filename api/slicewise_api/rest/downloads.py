"""Applies the gateway's limit on concurrent downloads to a streamed response."""

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from slicewise_service.gateway.gateway import Gateway


class _Download(StreamingResponse):
    def __init__(self, response: StreamingResponse, gateway: Gateway, tenant: str) -> None:
        super().__init__(response.body_iterator, headers=response.headers)
        self._gateway, self._tenant = gateway, tenant

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._gateway.admission.admit_download(self._tenant):
            await super().__call__(scope, receive, send)


def limit_download(response: Response, gateway: Gateway, tenant: str) -> Response:
    return (
        _Download(response, gateway, tenant)
        if isinstance(response, StreamingResponse)
        else response
    )
