"""Connections and GPUs, a sentence each."""

from futextrace.model.snapshot import Connection, DriverCallView, Flow, GpuView
from futextrace.model.units import duration, size
from futextrace.render.words import count, listed


def connection_text(connection: Connection) -> str:
    near, far = (listed(end) or "an unseen peer" for end in (connection.near, connection.far))
    kind = "" if connection.label.startswith(connection.protocol) else f"{connection.protocol} "
    text = f"{kind}{connection.label}. {near} → {far}: {_flow(connection.outbound)}"
    return f"{text}; back: {_flow(connection.inbound)}" if connection.inbound else text


def gpu_text(view: GpuView) -> str:
    device = view.device
    facts = [f"{view.host} GPU {device.index} ({device.name})"]
    if device.utilization is not None:
        facts.append(f"{device.utilization}% busy")
    if device.memory_used is not None:
        facts.append(f"{size(device.memory_used)} of {size(device.memory_total)} used")
    if device.xids:
        facts.append(f"Xid errors {listed(map(str, device.xids), 5)}")
    return ", ".join(facts)


def driver_call_text(call: DriverCallView) -> str:
    verb = "has been in" if call.under_way else "was in"
    result = f", which returned {call.result}" if call.result else ""
    return f"{call.thread} {verb} {call.function} for {duration(call.duration)}{result}"


def _flow(flow: Flow) -> str:
    totals = {"written": flow.written, "read": flow.read}
    queues = {"unsent": flow.unsent, "in flight": flow.in_flight, "unread": flow.unread}
    parts = [f"{amount:,} B {name}" for name, amount in totals.items() if amount is not None]
    parts += [f"{amount:,} B {name}" for name, amount in queues.items() if amount]
    datagrams = {"sent": flow.datagrams_sent, "read": flow.datagrams_read, "dropped": flow.drops}
    parts += [f"{count(number, 'datagram')} {name}" for name, number in datagrams.items() if number]
    known = any(amount is not None for amount in queues.values())
    return ", ".join(parts) or ("nothing queued" if known else "unknown")
