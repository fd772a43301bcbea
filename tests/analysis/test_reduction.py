"""The graph algorithms against brute force."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from futextrace.analysis import reduction

NODES = range(7)
node = st.sampled_from(NODES)
graphs = st.dictionaries(node, st.tuples(st.booleans(), st.lists(node, max_size=4)))
seeded = settings(derandomize=True, max_examples=500, deadline=None, database=None)


def keeps_itself_stuck(members, needs):
    return all(
        (any if needs[member][0] else all)(target in members for target in needs[member][1])
        for member in members
    )


def reachable(start, needs):
    found = {start}
    for _ in NODES:
        found |= {target for each in found for target in needs.get(each, (True, ()))[1]}
    return found


@seeded
@given(graphs)
def test_stuck_is_the_union_of_all_sets_that_keep_themselves_stuck(needs):
    subsets = (set(each) for size in range(len(needs) + 1) for each in combinations(needs, size))
    expected = set().union(*(each for each in subsets if keeps_itself_stuck(each, needs)))
    assert reduction.stuck(needs) == expected


@seeded
@given(graphs)
def test_components_are_mutually_reachable_and_come_after_what_they_lead_to(needs):
    done = set()
    for component in reduction.components(NODES, lambda each: needs.get(each, (True, ()))[1]):
        onward = reachable(component[0], needs)
        assert set(component) == {n for n in onward if component[0] in reachable(n, needs)}
        done |= set(component)
        assert onward <= done
    assert done == set(NODES)


def test_a_long_chain_needs_no_recursion():
    size = 50_000
    assert len(next(reduction.components([0], lambda each: [(each + 1) % size]))) == size


def test_the_cheapest_path_is_not_the_shortest():
    steps = {"a": [("d", 8), ("b", 1)], "b": [("c", 1)], "c": [("d", 1)], "d": []}
    assert reduction.cheapest_path("a", {"d"}, steps.get) == ["a", "b", "c", "d"]
    assert reduction.cheapest_path("d", {"a"}, steps.get) is None
