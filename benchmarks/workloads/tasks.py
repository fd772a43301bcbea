"""A server with COUNT idle connections, or COUNT tasks behind a deadlock: tasks.py MODE COUNT."""

import asyncio
import socket
import sys


async def tick():
    while True:
        await asyncio.sleep(0.1)  # as uvicorn does


async def handle(reader, writer):
    while line := await reader.readline():
        writer.write(line)


async def nest(outer, inner):
    async with outer:
        await asyncio.sleep(0.01)
        async with inner:
            pass


async def query(lock):
    async with lock:
        pass


async def request(lock):
    await query(lock)


async def main(mode, count):
    server = await asyncio.start_server(handle, "127.0.0.1", 0, backlog=count)
    work = [tick(), server.serve_forever()]
    clients = []
    if mode == "idle":
        address = server.sockets[0].getsockname()
        clients += [socket.create_connection(address) for _ in range(count)]
    else:
        first, second = asyncio.Lock(), asyncio.Lock()
        work += [nest(first, second), nest(second, first), *(request(first) for _ in range(count))]
    everything = asyncio.gather(*work)
    await asyncio.sleep(0.5)
    print("ready", flush=True)
    await everything


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
