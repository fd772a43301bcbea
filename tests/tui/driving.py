"""Drives the app by keys, on injected snapshots and a clock that stands still."""

import asyncio
import contextlib
import queue
import time

from msgspec.structs import replace

from futextrace.tui.app import HangApp
from futextrace.tui.source import Diagnosis


class Injected:
    """A source that gives what the test puts in. Before `calm_until`, it shows `calm`."""

    title = "job.ftx"

    def __init__(self, snapshot=None, *updates, live=False, calm=None, calm_until=0.0):
        self.live = live
        self.saves = 0
        self._snapshot, self._calm, self._calm_until = snapshot, calm, calm_until
        self._updates = queue.SimpleQueue()
        if snapshot:
            self.put(Diagnosis(snapshot, 0.0, snapshot.at))
        for update in updates:
            self.put(update)

    def put(self, update):
        """An exception is raised, and None ends the updates."""
        self._updates.put(update)

    def updates(self):
        for update in iter(self._updates.get, None):
            if isinstance(update, Exception):
                raise update
            yield update

    def seek(self, at):
        return replace(self._calm if at < self._calm_until else self._snapshot, at=at)

    def save(self):
        self.saves += 1
        return "Saved job-1.ftx"


class User:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    def strips(self):
        return self.app.screen._compositor.render_strips()

    def lines(self):
        """The screen's text, less the scroll bars, whose look is Textual's business."""
        rows = [strip.text for strip in self.strips()]
        return [row.translate(dict.fromkeys(map(ord, "▁▂▃▄▅▆"), " ")).rstrip() for row in rows]

    def text(self):
        return "\n".join(self.lines())

    def selected(self):
        return "\n".join(line for line in self.lines() if line.startswith("▌"))

    async def until(self, condition, what="the app"):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, f"timed out waiting for {what}:\n{self.text()}"
            await asyncio.sleep(0.01)

    async def sees(self, text):
        await self.until(lambda: text in self.text(), repr(text))

    async def settle(self):
        """Wait until the screen has stopped changing."""
        await self.until(lambda: self.app.awaited is None)
        before = None
        while before != (now := self.text()):
            before = now
            await self.pilot.pause(0.01)

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def click(self, text, times=1, beyond=0):
        y, line = next((y, line) for y, line in enumerate(self.lines()) if text in line)
        await self.pilot.click(offset=(line.index(text) + beyond, y), times=times)
        await self.settle()


@contextlib.asynccontextmanager
async def using(source, size=(80, 24), *, wait=True, clock=lambda: 0.0, theme="dark"):
    app = HangApp(source, theme=theme, clock=clock)
    try:
        async with app.run_test(size=size) as pilot:
            user = User(app, pilot)
            if wait:
                await user.until(lambda: app.playhead.latest or app.failure, "the first snapshot")
                await user.settle()
            yield user
    finally:
        if isinstance(source, Injected):
            source.put(None)
