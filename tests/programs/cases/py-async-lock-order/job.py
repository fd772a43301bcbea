"""Two asyncio tasks take two locks in opposite orders, while the event loop goes on ticking."""

import asyncio
from pathlib import Path

model_lock, cache_lock = asyncio.Lock(), asyncio.Lock()


async def reload_model():
    async with model_lock:
        await asyncio.sleep(0.1)
        async with cache_lock:
            print("reloaded")


async def refresh_cache():
    async with cache_lock:
        await asyncio.sleep(0.1)
        Path("ready").touch()
        async with model_lock:
            print("refreshed")


async def report_uptime():
    while True:
        print("alive", flush=True)
        await asyncio.sleep(1)


async def serve_health_checks():
    server = await asyncio.start_server(lambda reader, writer: writer.close(), "127.0.0.1", 8080)
    await server.serve_forever()


async def main():
    await asyncio.gather(serve_health_checks(), report_uptime(), reload_model(), refresh_cache())


asyncio.run(main())
