"""A Ray actor that hands its indexing to tasks. tests/corpus/table/remote.py has Ray's settings."""

import time
from pathlib import Path

import ray

from scenario import run


@ray.remote(num_cpus=1)
class Catalog:
    def schema(self):
        return "id"

    def reindex(self, schema, itself=None):
        return ray.get(index_shard.remote(schema, itself))


@ray.remote
def index_shard(schema, catalog):
    if schema is None:
        Path("ready").touch()
        schema = ray.get(catalog.schema.remote())
    time.sleep(0.05)
    return len(schema)


@ray.remote
def download():
    Path("ready").touch()
    time.sleep(3600)


def start():
    ray.init(
        address="local",
        num_cpus=2,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=100 << 20,
    )
    catalog = Catalog.remote()
    refresh(catalog, "id")
    return catalog


def refresh(catalog, schema):
    done, _ = ray.wait([catalog.reindex.remote(schema, catalog)])
    return ray.get(done)


def count():
    return ray.get(index_shard.remote("id", None))


def task_calls_its_actor():
    refresh(start(), None)


def actors_hold_every_cpu():
    catalogs = [start(), Catalog.remote()]
    ray.get([each.schema.remote() for each in catalogs])
    Path("ready").touch()
    count()


def slow_argument():
    refresh(start(), download.remote())


def idle():
    catalog = start()
    Path("ready").touch()
    while True:
        refresh(catalog, input())


def at_work():
    catalog = start()
    Path("ready").touch()
    while True:
        refresh(catalog, "id")


if __name__ == "__main__":
    run(globals())
