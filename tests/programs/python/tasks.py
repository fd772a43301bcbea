"""asyncio programs, hung and healthy. Each runs beside a timer and a listener."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import sys
import threading
import time

from scenario import ready, spawn

HOUR = 3600
LISTENER = socket.create_server(("127.0.0.1", 0))
PORT = LISTENER.getsockname()[1]


async def keep_ticking():
    while True:
        await asyncio.sleep(0.2)


async def echo(reader, writer):
    while line := await reader.readline():
        writer.write(line)


async def nest(outer, inner):
    async with outer:
        await asyncio.sleep(0.05)
        async with inner:
            pass


async def lock_order():
    async def rows(first, second):
        async with first:
            await asyncio.sleep(0.05)
            async with second:
                yield

    async def export(first, second):
        async for _ in rows(first, second):
            pass

    @contextlib.asynccontextmanager
    async def transaction(lock):
        async with lock:
            yield

    async def update(first, second):
        async with transaction(first):
            await asyncio.sleep(0.05)
            async with transaction(second):
                pass

    table, index = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(export(table, index), update(index, table))


async def lock_by_hand():
    async def refresh(lock):
        await lock.acquire()
        try:
            await asyncio.create_task(fetch(lock))
        finally:
            lock.release()

    async def fetch(lock):
        async with lock:
            pass

    await refresh(asyncio.Lock())


async def await_each_other():
    async def first():
        await asyncio.sleep(0)
        await both[1]

    async def second():
        await both[0]

    both = [asyncio.create_task(first()), asyncio.create_task(second())]
    await asyncio.sleep(HOUR)


async def permits_used_up():
    async def crawl(permits, depth):
        async with permits:
            await asyncio.sleep(0.01)
            if depth:
                await asyncio.gather(*(crawl(permits, depth - 1) for _ in range(3)))

    await crawl(asyncio.Semaphore(4), 3)


async def consumer_died():
    async def store(items):
        while True:
            1 / await items.get()

    async def produce(items):
        for number in range(-3, 9):
            await items.put(number)

    items = asyncio.Queue(2)
    consumer = asyncio.create_task(store(items))
    await produce(items)
    consumer.cancel()


async def through_a_thread():
    async def lookup(lock):
        async with lock:
            pass

    def convert(loop, lock):
        asyncio.run_coroutine_threadsafe(lookup(lock), loop).result()

    async def save(lock):
        async with lock:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(None, convert, loop, lock)

    await save(asyncio.Lock())


async def calls_its_own_server():
    def check_health():
        with socket.create_connection(("127.0.0.1", PORT)) as connection:
            connection.sendall(b"ping\n")
            connection.recv(5)

    check_health()


async def blocks_its_loop():
    def load_weights():
        time.sleep(HOUR)

    await asyncio.sleep(0.05)
    load_weights()


async def holder_awaits_a_reply():
    async def ask(lock, port):
        async with lock:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"a line with no end")
            await reader.readline()

    lock = asyncio.Lock()
    await asyncio.gather(ask(lock, PORT), ask(lock, PORT))


async def loop_over_fork():
    def in_child():
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()

    loop = asyncio.new_event_loop()
    spawn(loop.run_forever, name="loop")
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop))
    multiprocessing.get_context("fork").Process(target=in_child).start()
    await asyncio.sleep(HOUR)


async def ok_idle():
    async def consume(items):
        while True:
            await items.get()

    async def take_turns(lock, items):
        async with lock:
            await asyncio.create_task(consume(items))

    async def notified(condition):
        async with condition:
            await condition.wait()

    async def subscribe():
        reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
        writer.write(b"hello\n")
        while await reader.readline():
            pass

    items, lock, condition = asyncio.Queue(), asyncio.Lock(), asyncio.Condition()
    child = await asyncio.create_subprocess_exec("sleep", str(HOUR))
    await asyncio.gather(
        *(take_turns(lock, items) for _ in range(3)),
        *(notified(condition) for _ in range(2)),
        asyncio.Semaphore(0).acquire(),
        asyncio.Event().wait(),
        asyncio.sleep(HOUR),
        asyncio.get_running_loop().run_in_executor(None, time.sleep, HOUR),
        child.wait(),
        subscribe(),
    )


async def ok_contention():
    async def work(permits, lock):
        while True:
            async with permits, lock:
                await asyncio.sleep(0.3)

    permits, lock = asyncio.Semaphore(3), asyncio.Lock()
    await asyncio.gather(*(work(permits, lock) for _ in range(600)))


async def ok_inversion_with_a_timeout():
    async def retry(first, second):
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(asyncio.gather(nest(first, second), nest(second, first)), 3)

    await retry(asyncio.Lock(), asyncio.Lock())


async def ok_permit_taken_by_hand():
    async def renew(permits):
        await permits.acquire()
        try:
            for _ in range(HOUR):
                await asyncio.sleep(1)
        finally:
            permits.release()

    permits = asyncio.Semaphore(2)
    await asyncio.gather(renew(permits), nest(permits, permits))


async def ok_one_worker_died():
    async def work(items):
        while True:
            await asyncio.sleep(2 / await items.get())

    items = asyncio.Queue(1)
    workers = [asyncio.create_task(work(items)) for _ in range(2)]
    for number in range(HOUR):
        await items.put(min(number, 1))
    workers.clear()


async def ok_forked_in_a_task():
    async def spin():
        while True:
            await asyncio.sleep(0.01)

    spinner = asyncio.create_task(spin())
    await asyncio.sleep(0.05)
    if os.fork() == 0:
        threading.Event().wait()
    await spinner


async def serve(program):
    server = await asyncio.start_server(echo, sock=LISTENER)
    ticker = asyncio.create_task(keep_ticking())
    ready()
    await program()
    return server, ticker


if "--uvloop" in sys.argv:
    import uvloop

    uvloop.run(serve(globals()[sys.argv[1]]))
else:
    asyncio.run(serve(globals()[sys.argv[1]]))
