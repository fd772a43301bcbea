"""The items in a queue.SimpleQueue, which is a private C struct."""

from futextrace.tracee.cpython.objects import MAX_ITEMS, Object

SIMPLE_QUEUE = "_queue.SimpleQueue"


def simple_queue_items(queue: Object) -> list[Object]:
    if not queue.is_a(SIMPLE_QUEUE):
        return queue.attr("queue").items()
    if queue.heap.layout.minor < 13:  # a list whose taken items are None
        return list(filter(None, queue.field(2).items()))
    first, ring, capacity, count = (queue.word(index) for index in (2, 3, 4, 5))
    places = ((first + n) % capacity for n in range(min(count, capacity, MAX_ITEMS)))
    return [Object(queue.heap, queue.heap.word(ring + 8 * place)) for place in places]


def changes_to(deque: Object) -> int | None:
    """A deque counts its changes, so that its iterators can notice them."""
    return deque.word(5) & 0xFFFFFFFF if deque.is_a("collections.deque") else None
