"""The parent holds the cache's FileLock while it waits for joblib workers that need it."""

from pathlib import Path

from filelock import FileLock
from joblib import Parallel, delayed

WORKERS = 2


def tokenize_shard(shard):
    Path(f"started-{shard}").touch()
    if len(list(Path().glob("started-*"))) == WORKERS:
        Path("ready").touch()
    with FileLock("cache.lock"):
        Path(f"shard-{shard}.tokens").write_text("1 2 3")


def build_cache():
    with FileLock("cache.lock"):
        Parallel(WORKERS)(delayed(tokenize_shard)(shard) for shard in range(40))


build_cache()
