import asyncio
import multiprocessing
from pathlib import Path

import torch
import torch.distributed as dist
import zmq
import zmq.asyncio

WORLD = 2


def run_engine(rank):
    dist.init_process_group(
        "gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=WORLD
    )
    if rank == 0:
        context = zmq.Context()
        requests, outputs = context.socket(zmq.PULL), context.socket(zmq.PUSH)
        requests.connect("ipc://requests")
        outputs.connect("ipc://outputs")
    while True:
        work = [requests.recv_json() if rank == 0 else None]
        dist.broadcast_object_list(work)
        logits = torch.tensor([float(work[0])])
        dist.all_reduce(logits)
        if rank == 0:
            outputs.send_json([work[0], logits.item()])


async def route_outputs(outputs, pending):
    while True:
        number, value = await outputs.recv_json()
        pending.pop(number).set_result(value)


async def serve_api():
    context = zmq.asyncio.Context()
    requests, outputs = context.socket(zmq.PUSH), context.socket(zmq.PULL)
    requests.bind("ipc://requests")
    outputs.bind("ipc://outputs")
    pending = {}
    router = asyncio.create_task(route_outputs(outputs, pending))

    async def generate(number):
        answer = pending[number] = asyncio.get_running_loop().create_future()
        await requests.send_json(number)
        return await answer

    async def handle_client(reader, writer):
        writer.write(b"%f\n" % await generate(int(await reader.readline())))
        writer.close()

    server = await asyncio.start_server(handle_client, "127.0.0.1", 8312)
    assert await asyncio.gather(*map(generate, range(3))) == [0, 2, 4]
    Path("ready").touch()
    await asyncio.gather(server.serve_forever(), router)


for rank in range(WORLD):
    multiprocessing.get_context("fork").Process(
        target=run_engine, args=(rank,), daemon=True
    ).start()
asyncio.run(serve_api())
