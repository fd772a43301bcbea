"""A server that reads requests and never answers."""

import asyncio


async def discard_requests(reader, writer):
    while await reader.read(4096):
        pass


async def serve_shards():
    server = await asyncio.start_server(discard_requests, "127.0.0.1", 9472)
    print("listening", flush=True)
    await server.serve_forever()


asyncio.run(serve_shards())
