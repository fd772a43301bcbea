"""Each GPU's state, and the calls into the CUDA driver."""

from functools import partial

from rich.text import Text

from futextrace.model import units
from futextrace.model.snapshot import DriverCallView, GpuView, Snapshot
from futextrace.tui import labels
from futextrace.tui.labels import plain
from futextrace.tui.page import Page, PageContext
from futextrace.tui.sheet import Sheet, fit


class GpusPage(Page):
    title = "GPUs"
    filters = True
    detail_place = "beside"
    keys = (("/", "filter", "ask('filter')"), ("enter", "details", "enter"))

    def thread(self) -> str | None:
        return (self.selected or "").partition(" ")[2]

    def sheet(self, context: PageContext, width: int) -> Sheet:
        snapshot, sheet = context.snapshot, Sheet()
        calls = [call for call in snapshot.driver_calls if _matches(context, call)]
        calls.sort(key=lambda call: (not call.under_way, -call.duration))
        gpus = [g for g in snapshot.gpus if context.matches(g.host, g.device.name, *g.device.pids)]
        if not calls and not gpus:
            sheet.add(context.nothing("GPUs or driver calls"))
        if calls:
            titles = ("DRIVER CALL", "THREAD", "STREAM", "TIME", "RESULT")
            sheet.add(_call_row(width, *(Text(title, "bold dim") for title in titles)))
            for index, call in enumerate(calls):
                sheet.add(partial(_call, snapshot, call, width), key=f"{index} {call.thread}")
            sheet.add(Text())
        if gpus:
            names = ("GPU", "USE", "MEMORY", "PROCESSES")
            sheet.add(_gpu_row(width, *(Text(name, "bold dim") for name in names)))
            sheet.add(*(partial(_gpu, gpu, width) for gpu in gpus))
        return sheet


def _matches(context: PageContext, call: DriverCallView) -> bool:
    thread = context.snapshot.threads.get(call.thread)
    return context.matches(call.function, call.thread) or bool(
        thread and context.matches_thread(thread)
    )


def _call_row(width: int, name: Text, who: Text, stream: Text, time: Text, result: Text) -> Text:
    return Text.assemble(
        *(fit(name, 24), " ", fit(who, min(44, width - 54))),
        *(fit(stream, 11, right=True), fit(time, 8, right=True), " ", fit(result, 9)),
    )


def _call(snapshot: Snapshot, call: DriverCallView, width: int) -> Text:
    thread = snapshot.threads.get(call.thread)
    result = Text("ok" if call.result == 0 else "returned", "dim")
    if call.under_way:
        result = Text("under way", "bold yellow")
    elif call.result:
        result = Text(f"error {call.result}", "red")
    stream = "" if call.stream is None else f"{call.stream:#x}"
    return _call_row(
        width,
        Text(plain(call.function), "cyan"),
        labels.who([thread]) if thread else Text(plain(call.thread)),
        Text(stream if len(stream) <= 10 else "…" + stream[-8:]),
        Text(units.duration(call.duration)),
        result,
    )


def _gpu_row(width: int, name: Text, use: Text, memory: Text, rest: Text) -> Text:
    room = min(44, width - 50)
    return Text.assemble(fit(name, room), " ", fit(use, 11), fit(memory, 22), rest)


def _gpu(gpu: GpuView, width: int) -> Text:
    device = gpu.device
    name = Text.assemble((f"{plain(gpu.host)}:{device.index} ", "bold"), plain(device.name))
    use = Text("   ?")
    if device.utilization is not None:
        bar = "▇" * round(min(100, device.utilization) / 20)
        use = Text.assemble(f"{device.utilization:3}% ", (bar, "green"))
    memory = f"{units.size(device.memory_used)} of {units.size(device.memory_total)}"
    xids = "".join(f"Xid {xid} " for xid in device.xids)
    rest = Text.assemble((xids, "bold red"), " ".join(map(str, device.pids)))
    return _gpu_row(width, name, use, Text(memory), rest)
