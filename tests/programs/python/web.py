"""Web servers and clients: `web.py FRAMEWORK STATE`. The same code hangs, idles or works."""

import asyncio
import http.client
import sys
import time

from scenario import nap, ready, spawn

PORT = 8401
BODY = bytes(4 << 20)  # more than a client buffers


def fastapi_server():
    """A request that finds its token expired renews it, under the lock that it already holds."""
    import fastapi
    import uvicorn

    app, token_lock = fastapi.FastAPI(), asyncio.Lock()

    async def renew_token():
        async with token_lock:
            await asyncio.sleep(0.01)

    @app.get("/work")
    async def predict(bad: bool = False):
        async with token_lock:
            await (renew_token() if bad else asyncio.sleep(0.02))

    @app.get("/health")
    def health():
        return "ok"

    uvicorn.run(app, port=PORT, log_level="error", timeout_keep_alive=3600)


def aiohttp_server():
    """One bad request ends the task that answers them all."""
    from aiohttp import web

    async def run_model(requests):
        while True:
            size, answer = await requests.get()
            await asyncio.sleep(0.02)
            answer.set_result(1 / size)

    async def predict(request):
        answer = asyncio.get_running_loop().create_future()
        await state["requests"].put((0 if "bad" in request.query else 1, answer))
        return web.json_response(await answer)

    async def health(request):
        return web.Response()

    async def start(app):
        state["requests"] = asyncio.Queue()
        state["model"] = asyncio.create_task(run_model(state["requests"]))

    app, state = web.Application(), {}
    app.add_routes([web.get("/work", predict), web.get("/health", health)])
    app.on_startup.append(start)
    web.run_app(app, host="127.0.0.1", port=PORT, print=None)


def connect():
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        try:
            connection.connect()
            return connection
        except ConnectionRefusedError:
            time.sleep(0.1)


def get(connection, path):
    connection.request("GET", path)
    assert connection.getresponse().read() is not None


def repeat(path, pause):
    connection = connect()
    while True:
        get(connection, path)
        time.sleep(pause)


def clients(state):
    """Prints "ready" for the server. They are no part of its job."""
    kept_alive = [connect() for _ in range(5)]
    for connection in kept_alive:
        get(connection, "/work")
    if state == "hung":
        for connection, path in zip(kept_alive, ("/work?bad=1", "/work", "/work")):
            connection.request("GET", path)
            time.sleep(0.1)
    if state != "idle":
        spawn(repeat, "/health", 0.2)
    for _ in range(8 if state == "busy" else 0):
        spawn(repeat, "/work", 0)
    ready()
    nap()


async def download_all(mirror):
    """Each download asks for a checksum while its own response is still open."""

    async def send(reader, writer):
        while await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY))
            await writer.drain()

    async def keep_mirroring():
        while True:
            await mirror(f"http://127.0.0.1:{PORT}/")
            await asyncio.sleep(0.3)

    async with await asyncio.start_server(send, "127.0.0.1", PORT):
        ready()
        await asyncio.gather(*(keep_mirroring() for _ in range(6)))


def aiohttp_pool(state):
    import aiohttp

    async def mirror(url):
        async with turns, session.get(url) as response:
            await asyncio.sleep(0.2)
            async with session.get(url) as checksum:
                await checksum.read()
            await response.read()

    async def main():
        nonlocal session, turns
        turns = asyncio.Semaphore(6 if state == "hung" else 2)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=3)) as session:
            await download_all(mirror)

    session = turns = None
    asyncio.run(main())


def httpx_pool(state):
    import httpx

    async def mirror(url):
        async with turns, client.stream("GET", url) as response:
            await asyncio.sleep(0.2)
            await client.get(url)
            await response.aread()

    turns = asyncio.Semaphore(6 if state == "hung" else 2)
    limits = httpx.Limits(max_connections=3)
    client = httpx.AsyncClient(limits=limits, timeout=None, trust_env=False)
    asyncio.run(download_all(mirror))


globals()[sys.argv[1]](*sys.argv[2:])
