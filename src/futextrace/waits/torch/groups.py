"""All that is known of a process's groups in torch.distributed."""

from msgspec.structs import replace

from futextrace.model.ranks import DEFAULT_GROUP, Group
from futextrace.waits.sample import Sample
from futextrace.waits.torch.gloo_groups import GlooGroup, read_groups
from futextrace.waits.torch.recorder import has_groups, logged_groups
from futextrace.waits.torch.rendezvous import place_of_joiner
from futextrace.waits.torch.world import Registered, registered_groups


def torch_groups(sample: Sample) -> list[Group]:
    """A group that has both gloo and NCCL as backends is here twice, under one name."""
    if not sample.once(has_groups):
        return []
    logged = {(each.library, each.name): each for each in sample.once(logged_groups)}
    groups = [
        _merged(each, logged.get(("gloo", each.facts.name))) for each in sample.once(read_groups)
    ]
    registered = sample.once(registered_groups)
    # The entries of a group that has been destroyed stay in the ring.
    groups += (
        each
        for each in logged.values()
        if each.library != "gloo" and (each.name in registered or not registered)
    )
    return [_with_members(group, registered.get(group.name)) for group in groups]


def place_in_world(sample: Sample) -> tuple[int, int] | None:
    """Its rank and the world's size."""
    if not sample.once(has_groups):
        return place_of_joiner(sample)
    for group in sample.once(read_groups):
        if group.facts.name == DEFAULT_GROUP:
            return group.rank, group.facts.size
    world = sample.once(registered_groups).get(DEFAULT_GROUP)
    return (world.place, world.size) if world and world.place is not None else None


def _merged(own: GlooGroup, logged: Group | None) -> Group:
    """The group itself has the count: a monitored barrier takes numbers and leaves no entry."""
    group = replace(own.facts, place=own.rank)
    # More than the group has entered are those of an earlier group of its name, or a torn read.
    if logged is None or logged.entered > group.entered:
        return group
    completed = logged.completed
    if completed == logged.entered:
        completed = group.entered - len(group.outstanding)
    return replace(group, description=logged.description, completed=completed, recent=logged.recent)


def _with_members(group: Group, known: Registered | None) -> Group:
    if known is None or group.size not in (0, known.size):
        return group
    place = known.place if group.place is None else group.place
    return replace(group, size=known.size, members=known.members, place=place)
