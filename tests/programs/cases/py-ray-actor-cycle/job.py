"""Two synchronous Ray actors each wait in ray.get for a call to the other."""

from pathlib import Path

import ray


@ray.remote(num_cpus=1)
class Trainer:
    def current_step(self):
        return 0

    def push_weights(self, sampler, me):
        return ray.get(sampler.load_weights.remote(me))


@ray.remote(num_cpus=1)
class Sampler:
    def load_weights(self, trainer):
        step = trainer.current_step.remote()
        Path("ready").touch()
        return ray.get(step)


def synchronize(trainer, sampler):
    return ray.get(trainer.push_weights.remote(sampler, trainer))


ray.init(
    address="local",
    num_cpus=2,
    include_dashboard=False,
    _node_ip_address="127.0.0.1",
    object_store_memory=100 << 20,
)
synchronize(Trainer.remote(), Sampler.remote())
