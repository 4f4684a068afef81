"""An application that serves a handler for the Quoron server beside it.

It needs grpcio and grpcio-tools, the folder `proto` in PYTHONPATH, and QUORON_ADDR and QUORON_TOKEN.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

messages: Any
services: Any
messages, services = grpc.protos_and_services("quoron/v1/handler_service.proto")

Printer = Callable[[str], Awaitable[None]]
# Takes a HandlerCall and returns how many items it changed. It is stopped at an `await`, so it must not block.
Handler = Callable[[Any, Printer], Awaitable[int | None]]

PIECE_BYTES = 64 * 1024


async def sweep(call: Any, say: Printer) -> int:
    """Stands for real work: it takes `seconds` for each of its `items`."""
    items = int(call.params["items"])
    logging.info("began %s attempt %d", call.step_id, call.attempt)
    try:
        for item in range(1, items + 1):
            await say(f"sweeping item {item}\n")
            await asyncio.sleep(float(call.params["seconds"]))
    except asyncio.CancelledError:
        logging.info("stopped %s attempt %d", call.step_id, call.attempt)
        raise
    logging.info("finished %s attempt %d", call.step_id, call.attempt)
    return items


HANDLERS: dict[str, Handler] = {"sweep": sweep}


class Session:
    """One stream to the server, and its calls."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.writing = asyncio.Lock()
        self.cancels: dict[int, asyncio.Event] = {}

    async def send(self, **message: Any) -> None:
        async def write() -> None:
            async with self.writing:
                await self.stream.write(messages.ServeRequest(**message))

        # To cancel a write would cancel the whole stream.
        await asyncio.shield(write())

    async def serve(self) -> None:
        """Ends, and stops all calls, when the stream ends or a lease runs out."""
        clock = asyncio.get_running_loop().time
        await self.send(registration={"handlers": list(HANDLERS)})
        lease_end = clock()
        async with asyncio.TaskGroup() as calls:
            while True:
                reading = calls.create_task(self.stream.read())
                if self.cancels:
                    await asyncio.wait([reading], timeout=lease_end - clock())
                if self.cancels and clock() >= lease_end:
                    raise ConnectionError("the lease has run out")
                response = await reading
                if response is grpc.aio.EOF:
                    raise ConnectionError("the server has ended the stream")
                match response.WhichOneof("message"):
                    case "lease":
                        lease_end = clock() + response.lease.duration.ToTimedelta().total_seconds()
                    case "call" if clock() >= lease_end:
                        raise ConnectionError("a call came after its lease")
                    case "call":
                        self.cancels[response.call.id] = asyncio.Event()
                        calls.create_task(self.execute(response.call))
                    case "cancel" if response.cancel.id in self.cancels:
                        self.cancels[response.cancel.id].set()

    async def execute(self, call: Any) -> None:
        async def say(text: str) -> None:
            data = text.encode()
            for start in range(0, len(data), PIECE_BYTES):
                await self.send(output={"id": call.id, "data": data[start : start + PIECE_BYTES]})

        async def work() -> dict[str, Any]:
            try:
                return {"changes": await HANDLERS[call.handler](call, say)}
            except Exception as error:
                return {"error": repr(error)[:PIECE_BYTES]}

        # The group ends only when the handler has, so no result is sent for a call that still runs.
        async with asyncio.TaskGroup() as group:
            working = group.create_task(work())
            cancelled = group.create_task(self.cancels[call.id].wait())
            await asyncio.wait([working, cancelled], return_when=asyncio.FIRST_COMPLETED)
            working.cancel()
            cancelled.cancel()
        del self.cancels[call.id]
        await self.send(result={"id": call.id, **({"error": "cancelled"} if working.cancelled() else working.result())})


async def main() -> None:
    metadata = [("authorization", f"Bearer {os.environ['QUORON_TOKEN']}")]
    while True:
        async with grpc.aio.insecure_channel(os.environ["QUORON_ADDR"]) as channel:
            stream = services.HandlerServiceStub(channel).Serve(metadata=metadata)
            try:
                await Session(stream).serve()
            except* (grpc.RpcError, ConnectionError, asyncio.InvalidStateError) as errors:
                reason = await stream.details() if stream.done() and not stream.cancelled() else errors.exceptions[0]
                logging.warning("reconnecting: %s", reason)
        await asyncio.sleep(0.5)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    asyncio.run(main())
