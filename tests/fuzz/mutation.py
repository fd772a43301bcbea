"""Changes to a trace that leave it well formed, and so reach the analysis."""

from collections import defaultdict

from msgspec import DecodeError, msgpack

from tests.fuzz.target import BETWEEN_PAYLOADS

_EXTREMES = {
    int: (0, 1, -1, 2, 64, 1 << 31, (1 << 64) - 1, -(1 << 63)),
    float: (0.0, -1.0, 1e-300, 1e9, 1e300, float("inf"), float("nan")),
    str: ("", ":", "/", "\x1b[2J", "0x1", "x" * 300, "mem:", "shared:1", "socket:", "²"),
}


def mutate(data, random, donor=b""):
    """Remove, repeat or replace a few values, often by ones that `donor` has under that name."""
    payloads = _decoded(data)
    places, pool = defaultdict(list), defaultdict(list)
    for place in _places(payloads):
        places[_role(place)].append(place)
    for place in _places([*payloads, *_decoded(donor)]):
        pool[_role(place)].append(place[0][place[1]])
    if not places:
        return data
    # By role, so that a rare field is changed as often as the frames of a stack.
    role = random.choice(list(places))
    parent, key, _ = random.choice(places[role])
    # The analysis believes what several samples agree on, so mostly change all that are equal.
    equal = [(p, k) for p, k, _ in places[role] if p[k] == parent[key]]
    chosen = equal if random.random() < 0.7 else [(parent, key)]
    action, value = random.random(), random.choice(pool[role])
    if action > 0.5 and role[1] in _EXTREMES:
        value = random.choice(_EXTREMES[role[1]])
    other = random.choice(list(pool))
    for parent, key in reversed(chosen):
        if action < 0.15:
            del parent[key]
        elif action < 0.3 and isinstance(parent[key], dict):
            parent[key][str(other[0])] = _copy(pool[other][0])
        elif action < 0.3 and isinstance(parent, list):
            parent.insert(key, _copy(value))
        else:
            parent[key] = _copy(value)
    return BETWEEN_PAYLOADS.join(map(msgpack.encode, payloads))


def _decoded(data):
    try:
        return [msgpack.decode(payload) for payload in data.split(BETWEEN_PAYLOADS)]
    except (DecodeError, UnicodeError, RecursionError, TypeError):
        return []


def _places(value, name="", depth=0):
    """Each value below the payloads' two lists, as (container, key, nearest field name)."""
    if isinstance(value, dict | list) and depth < 12:
        for key in value if isinstance(value, dict) else range(len(value)):
            label = key if isinstance(value, dict) else name if depth > 1 else f"list {key}"
            if depth > 1 and key != "type":
                yield value, key, label
            yield from _places(value[key], label, depth + 1)


def _role(place):
    parent, key, label = place
    return label, type(parent[key])


def _copy(value):
    return msgpack.decode(msgpack.encode(value))
