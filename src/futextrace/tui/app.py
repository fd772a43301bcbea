"""The app behind `live` and `replay`: keys, layout, and handing snapshots to the pages."""

import os
import time
from collections.abc import Callable

from msgspec.structs import replace
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Container

from futextrace.model.errors import FutextraceError
from futextrace.model.timeline import Timeline
from futextrace.render.text import render_text
from futextrace.tui import bars, themes
from futextrace.tui.cause_page import CausePage
from futextrace.tui.connections_page import ConnectionsPage
from futextrace.tui.feed import Delivery, Feed, Finished, Sought
from futextrace.tui.gpus_page import GpusPage
from futextrace.tui.keys import ACTIONS
from futextrace.tui.labels import parse_clock
from futextrace.tui.page import Page, PageContext
from futextrace.tui.panes import Bar, Pane
from futextrace.tui.playhead import Playhead
from futextrace.tui.ranks_page import RanksPage
from futextrace.tui.sheet import Sheet
from futextrace.tui.source import Diagnosis, Notice, Progress, Source
from futextrace.tui.text_pages import HelpPage, ReportPage
from futextrace.tui.threads_page import ThreadsPage
from futextrace.tui.timeline_page import TimelinePage

WIDE = 120  # columns from which the detail pane is at the side
MAX_TYPED = 200
FRAME = 0.1  # seconds between the frames of a replay


class HangApp(App[None]):
    """`failure` is set if the source ended the app."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(
        self,
        source: Source,
        *,
        theme: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # With ANSI colours Textual's NO_COLOR sends no colour at all, rather than greys.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.ansi_theme_dark = themes.DARK_PALETTE
        self.ansi_theme_light = themes.LIGHT_PALETTE
        self.theme = theme or themes.terminal_theme()
        self.failure: FutextraceError | None = None
        self.playhead = Playhead(source.live)
        self.timeline: Timeline | None = None
        self.awaited: float | None = None  # the seek whose snapshot has not come yet
        self._source = source
        self._feed = Feed(source, self.post_message)
        self._now = clock
        self._last_frame = 0.0
        self._progress: Progress | None = Progress("Starting")
        self._notice = ""
        self._query = ""
        self._prompt: bars.Prompt | None = None
        self._enlarged = False
        self._detail_of: str | None = None
        self._cause, self._threads, self._help = CausePage(), ThreadsPage(), HelpPage()
        self._tabs = (
            *(self._cause, self._threads, TimelinePage()),
            *(ConnectionsPage(), GpusPage(), ReportPage(), RanksPage()),
        )
        self._page: Page = self._cause
        self._trail: list[tuple[Page, str | None]] = []  # where Esc goes back to
        self._top, self._bottom, self._keys = Bar("top"), Bar("bottom"), Bar("keys")
        self._main, self._detail = Pane("main", self._draw_main), Pane("detail", self._draw_detail)
        self._body = Container(self._main, self._detail, id="body")
        self._page_height = 0

    def compose(self) -> ComposeResult:
        yield from (self._top, self._body, self._bottom, self._keys)

    def on_mount(self) -> None:
        self._frames = self.set_interval(FRAME, self.advance, pause=True)
        self._feed.start()
        self._redraw()

    def on_unmount(self) -> None:
        self._feed.close()

    def on_resize(self) -> None:
        self.call_later(self._redraw)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and self._notice:
            self._say("")
        if isinstance(event, events.Key):
            # Not by bindings, which act late: the keys of a burst would overtake each other.
            await self._press(event)
        elif isinstance(event, events.Paste) and self._prompt:
            self._type(self._prompt, self._prompt.text + " ".join(event.text.split()))
        else:
            await super().on_event(event)

    async def _press(self, event: events.Key) -> None:
        prompt, letter = self._prompt, event.character if event.is_printable else None
        if prompt and letter:
            self._type(prompt, prompt.text + letter)
        elif prompt and event.key in ("backspace", "ctrl+u"):
            self._type(prompt, prompt.text[:-1] if event.key == "backspace" else "")
        elif prompt and event.key == "enter":
            self.action_submit()
        elif action := ACTIONS.get(letter or event.key):
            await self.run_action(action)

    def on_delivery(self, delivery: Delivery) -> None:
        news, playhead = delivery.news, self.playhead
        if isinstance(news, Diagnosis):
            playhead.latest, playhead.begin, playhead.end = news.snapshot, news.begin, news.end
            self._progress = None
            if playhead.pinned is None:
                self._redraw()
        elif isinstance(news, Sought):
            self._arrive(news)
        elif isinstance(news, Timeline):
            self.timeline, self._progress = news, None
            if isinstance(self._page, TimelinePage | CausePage):
                self._redraw()
        elif isinstance(news, Progress):
            self._progress = news
        elif isinstance(news, Notice):
            self._notice, self.awaited = news.text, None
        else:
            self._finish(news)
        self._draw_bars()

    def _arrive(self, news: Sought) -> None:
        playhead = self.playhead
        if news.at == self.awaited:
            self.awaited = None
        if playhead.pinned is None:
            return
        if news.onward and news.at == playhead.pinned:
            playhead.pin(news.snapshot.at)
            self._cause.choose(0)
            self._notice = bars.stall_notice(news.at, playhead)
        playhead.sought = news.snapshot
        if playhead.latest and not news.snapshot.sources:
            # A live job's source is read late, but only if it has not changed since the job began.
            playhead.sought = replace(news.snapshot, sources=playhead.latest.sources)
        self._redraw()

    def _finish(self, news: Finished) -> None:
        self._progress = None
        self.playhead.live = False  # what there is can be played like a trace
        if news.error is None:
            return
        if not isinstance(news.error, FutextraceError):
            raise news.error
        if self.playhead.latest:
            self._notice = str(news.error)
        else:
            self.failure = news.error
            self.exit()

    def on_pane_moved(self) -> None:
        if self._main.selected is not None:
            self._page.selected = self._main.selected
        self._detail.redraw(from_top=self._detail_of != self._page.selected)
        self._detail_of = self._page.selected
        self._draw_bars()  # a page knows its keys only once it has been drawn

    def _page_context(self) -> PageContext | None:
        shown, latest = self.playhead.shown, self.playhead.latest
        if shown is None or latest is None:
            return None
        query = self._query.lower() if self._page.filters else ""
        cramped = self.size.width < WIDE and not self._enlarged
        return PageContext(
            shown, latest, self.timeline, self.playhead.at, query, self._page_height, cramped
        )

    def _draw_main(self, width: int) -> tuple[Sheet, str | None]:
        context = self._page_context()
        return self._page.sheet(context, width) if context else Sheet(), self._page.selected

    def _draw_detail(self, width: int) -> tuple[Sheet, None]:
        context = self._page_context()
        shown = context and self._main.selected is not None
        return self._page.detail(context, width) if context and shown else Sheet(), None

    def _redraw(self, *, from_top: bool = False) -> None:
        self._draw_bars()  # first, for the height that they leave
        wide, place = self.size.width >= WIDE, self._page.detail_place
        has_detail = place == "below" or (place == "beside" and wide) or self._enlarged
        self._detail.display = has_detail and self.playhead.latest is not None
        self._main.display = not self._enlarged
        self._body.set_class(wide and not self._enlarged, "wide")
        self._body.set_class(self._enlarged, "enlarged")
        self._main.redraw(from_top=from_top)
        # A short list leaves its room to the details below it.
        self._main.styles.max_height = self._main.length if has_detail and not wide else None
        self.on_pane_moved()

    def _draw_bars(self) -> None:
        width, playhead = self.size.width, self.playhead
        top = bars.headline(self._source.title, playhead, width)
        if playhead.shown:
            query = self._query if self._page.filters else ""
            top.append(bars.tabs(self._tabs, self._page, query, width))
        self._top.show(top)
        bottom: list[Text] = bars.notice(self._notice, width)
        if self._progress:
            bottom.append(bars.progress(self._progress, width))
        if playhead.shown:
            bottom.append(bars.time_bar(playhead, width))
        self._bottom.show(bottom)
        self._page_height = self.size.height - len(top) - len(bottom) - 1
        extras = bars.Extras(can_go_back=bool(self._trail), can_save=self._source.live)
        self._keys.show([bars.keys(self._page, playhead, self._prompt, extras, width)])

    def _say(self, notice: str | None) -> None:
        self._notice = notice or ""
        self._draw_bars()

    def _show(self, page: Page) -> None:
        self._page, self._enlarged = page, False
        self._redraw(from_top=True)

    def action_move(self, step: int) -> None:
        (self._detail if self._enlarged else self._main).move(step)
        self.on_pane_moved()

    def action_turn(self, pages: int) -> None:
        (self._detail if self._enlarged else self._main).turn(pages)
        self.on_pane_moved()

    def action_page(self, number: int) -> None:
        self._trail.clear()
        self._show(self._tabs[number])

    def action_help(self) -> None:
        if self._page is self._help:
            self.action_retreat()
        else:
            self._trail.append((self._page, self._page.selected))
            self._show(self._help)

    def action_enter(self) -> None:
        """From a thread in the list to whoever it waits for; from elsewhere, to the list."""
        snapshot, thread = self.playhead.shown, self._page.thread()
        if snapshot is None or self._main.selected is None:
            return
        if self._page is self._threads:
            if self._threads.toggle_selected():
                self._redraw()
                return
            edge = snapshot.edges.get(thread or "")
            if not (edge and edge.holders):
                self._say("Nobody in sight can end its wait." if edge else "It waits for nobody.")
                return
            thread = edge.holders[0]
            if len(edge.holders) > 1:
                self._say(f"This is the first of {len(edge.holders)} threads that it waits for.")
        if thread not in snapshot.threads:
            self._say("There is no thread to show for this at this moment.")
        elif thread:
            self.action_visit(thread)

    def action_visit(self, thread: str) -> None:
        self._trail.append((self._page, self._page.selected))
        self._query = ""
        self._threads.reveal(thread)
        self._show(self._threads)

    def action_retreat(self) -> None:
        if self._prompt:
            self._query = "" if self._prompt.what == "filter" else self._query
            self._prompt = None
            self._redraw()
        elif self._enlarged:
            self.action_enlarge()
        elif self._query and self._page.filters:
            self._query = ""
            self._redraw()
        elif self._trail:
            page, selected = self._trail.pop()
            page.selected = selected
            self._show(page)

    def action_option(self, name: str) -> None:
        self._notice = self._page.option(name) or ""
        self._redraw(from_top=name in ("next", "previous", "sort"))

    def action_finding(self, index: int) -> None:
        self._cause.choose(index)
        self._redraw(from_top=True)

    def action_enlarge(self) -> None:
        if self._page.detail_place and self._main.selected is not None:
            self._enlarged = not self._enlarged
            self._redraw()

    def action_ask(self, what: str) -> None:
        if what == "filter" and not self._page.filters:
            self.action_page(self._tabs.index(self._threads))
        self._prompt = bars.Prompt(what, self._query if what == "filter" else "")
        self._draw_bars()

    def _type(self, prompt: bars.Prompt, text: str) -> None:
        prompt.text = text[:MAX_TYPED]
        if prompt.what == "filter":
            self._query = prompt.text
        self._redraw()

    def action_submit(self) -> None:
        prompt, self._prompt = self._prompt, None
        if prompt and prompt.what == "time":
            at = parse_clock(prompt.text)
            if at is None:
                self._notice = "Give a time as seconds, M:SS or H:MM:SS."
            else:
                self.action_seek(at)
        self._redraw()

    def action_seek(self, at: float) -> None:
        if self.playhead.latest:
            self.awaited = self.playhead.pin(at)
            self._feed.seek(self.awaited)
            self._draw_bars()

    def action_step(self, steps: int) -> None:
        playhead = self.playhead
        playhead.playing = False
        at = playhead.at + steps * playhead.step
        if playhead.live and at >= playhead.end:
            self.action_latest()
        else:
            self.action_seek(at)

    def action_latest(self) -> None:
        self.playhead.release()
        self._redraw()

    def action_hang(self) -> None:
        began = self.playhead.hang_began
        if began is None:
            self._say("No finding says when progress stopped.")
        else:
            self.playhead.playing = False
            stall = self.playhead.stall
            self.awaited = self.playhead.pin(began)
            self._feed.seek(self.awaited, stall)
            self._draw_bars()

    def action_play(self) -> None:
        playhead = self.playhead
        if playhead.live and playhead.pinned is not None:
            playhead.release()
        elif playhead.live:
            playhead.pin(playhead.at)
        elif playhead.latest:
            playhead.playing = not playhead.playing
            if playhead.playing and (playhead.pinned is None or playhead.at >= playhead.end):
                self.action_seek(playhead.begin)
            self._last_frame = self._now()
            self._frames.resume()
        self._redraw()

    def advance(self) -> None:
        """One frame of playing. A long trace plays faster, so that it takes about a minute."""
        playhead, now = self.playhead, self._now()
        if not playhead.playing:
            self._frames.pause()
        elif self.awaited is None and now > self._last_frame:
            at = playhead.at + (now - self._last_frame) * playhead.speed
            self._last_frame = now
            if at >= playhead.end:
                self.action_latest()
            else:
                self.action_seek(at)

    def action_copy(self) -> None:
        if snapshot := self.playhead.shown:
            self.copy_to_clipboard(render_text(snapshot))
            self._say("Sent the report to the clipboard. If your terminal ignores that, see 6.")

    def action_save(self) -> None:
        if self._source.live:
            self._say("Saving…")
            self._feed.save()

    def action_switch_theme(self) -> None:
        self.theme = themes.LIGHT.name if self.current_theme.dark else themes.DARK.name
