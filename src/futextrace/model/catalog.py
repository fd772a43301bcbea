"""Every type of event that a trace can hold."""

from futextrace.model import events, gpu

EVENT_TYPES: tuple[type[events.Event], ...] = tuple(
    value
    for module in (events, gpu)
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, events.Event) and value is not events.Event
)
