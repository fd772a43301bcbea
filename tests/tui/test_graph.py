"""The drawing is read back as a person would: by following each line to its arrow head."""

import random
import re

import pytest
from msgspec.structs import replace

from futextrace.model.snapshot import Finding
from futextrace.tui.graph_drawing import draw_graph
from futextrace.tui.graph_layout import MAX_BOXES, lay_out
from futextrace.tui.sheet import Sheet
from tests.support.snapshots import edge, gil_deadlock, snapshot
from tests.tui import scenes

DASHES = set("╌╎╍╏")
GOING_UP, GOING_DOWN = "┘┴┤┼", "┐┬┤┼"


def drawn(shown, width=78, roomy=False):
    sheet = Sheet()
    draw_graph(sheet, lay_out(shown, next(iter(shown.findings), None)), width, roomy=roomy)
    return [line.plain for line in sheet.lines]


def arrows(lines):
    """The pairs of thread names that the picture connects."""
    boxes = {y: m[1] for y, line in enumerate(lines) if (m := re.search(r'[┌┏].*"(t\d+)"', line))}
    found = set()
    for top, name in boxes.items():
        with_evidence = (y for y, row in enumerate(lines) if y > top and " from " in row)
        if (start := next(with_evidence, None)) is None:
            continue
        row = lines[start]
        below = min((y for y in boxes if y > top), default=None)
        if below and "▼" in lines[below]:
            found.add((name, boxes[below]))
        if row.startswith("┗"):
            found.add((name, boxes[next(y for y in boxes if "▶" in lines[y + 1])]))
        for x in range(len(lines[top].rstrip(" │╎")), len(row)):
            for step, glyphs in ((-1, GOING_UP), (1, GOING_DOWN)):
                y, goes_on = start, row[x] in glyphs
                while goes_on:
                    y += step
                    if lines[y][x] not in "│╎" and "◀" in lines[y]:
                        found.add((name, boxes[y - 1]))
                    goes_on = lines[y][x] in "│╎" + glyphs
    return found


def random_graph(seed):
    generator = random.Random(seed)
    threads = [scenes.locker(20 + n, f"f{n}", "m", f"t{n}") for n in range(generator.randint(1, 5))]
    ring = generator.randint(0, len(threads))
    edges = []
    for index, thread in enumerate(threads):
        holders = generator.sample(threads, min(len(threads), generator.randint(0, 2)))
        if index < ring:
            following = threads[(index + 1) % ring]
            holders = [following, *(each for each in holders[:1] if each is not following)]
        edges.append(edge(thread, holders, generator.choice(["memory", "history"])))
    ids = tuple(thread.id for thread in threads)
    culprits = max(1, ring)
    finding = Finding(
        "deadlock", "likely", "", "", ids[:culprits], ids[culprits:], tuple(edges), ring
    )
    return snapshot("hung", threads, finding)


def test_every_wait_is_drawn_and_nothing_else():
    for seed in range(500):
        shown = random_graph(seed)
        names = {id: thread.name for id, thread in shown.threads.items()}
        waits = {(names[e.waiter], names[id]) for e in shown.edges.values() for id in e.holders}
        width = 100 if seed % 3 else 66
        lines = drawn(shown, width, roomy=seed % 2)
        assert arrows(lines) == waits, "\n".join([f"seed {seed}", *lines])
        assert {len(line) for line in lines} == {width}


def test_only_guesses_are_dashed():
    assert not DASHES & set("".join(drawn(scenes.philosophers(3))))
    for line in drawn(gil_deadlock()) + drawn(scenes.crowd()):
        if "waits on" in line:
            assert ("inferred" in line) == bool(DASHES & set(line[1:60]))


@pytest.mark.parametrize("guess_at", [2, 500, 998])
def test_folding_a_long_cycle_does_not_hide_a_guess(guess_at):
    text = "\n".join(drawn(scenes.philosophers(1000, guess_at)))
    assert "997 more threads" in text and "inferred from history" in text


def test_threads_that_do_not_fit_are_counted():
    crowd = scenes.crowd()
    unlike = {
        id: replace(thread, stack=scenes.locker(1, id, "m").stack)
        for id, thread in crowd.threads.items()
    }
    layout = lay_out(replace(crowd, threads=unlike), crowd.findings[0])
    assert (len(layout.boxes), layout.left_out) == (MAX_BOXES, 1000 - MAX_BOXES)


def test_a_shell_does_not_head_the_graph():
    boxes = lay_out(shown := scenes.launched(), shown.findings[0]).boxes
    assert [box.threads[0].process_name for box in boxes] == ["train.py", "sh"]


def test_with_no_finding_the_present_waits_are_drawn():
    holder, waiter = scenes.locker(20, "f", "m", "t0"), scenes.locker(21, "g", "m", "t1")
    running = replace(
        snapshot("running", [holder, waiter]), edges={waiter.id: edge(waiter, [holder])}
    )
    lines = drawn(running)
    assert arrows(lines) == {("t1", "t0")} and "culprit" not in "".join(lines)
