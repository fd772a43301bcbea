import pytest
from msgspec.structs import replace

from futextrace.model.snapshot import Finding, HotFunction, Note, PastEvent
from futextrace.model.state import Frame, Wait
from futextrace.render.text import render_text
from tests.support import snapshots as made
from tests.support.snapshots import HOSTILE_NAMES, edge, libc, snapshot, thread


def locker(tid, function="transfer", **fields):
    wait = Wait("mutex", "lock", f"mem:1:{tid}", f"mutex m{tid}")
    stack = (libc("pthread_mutex_lock"), Frame(function, "bank"))
    return thread(1, tid, "bank", stack, wait, process="bank", **fields)


def ring(size):
    threads = [locker(tid) for tid in range(1, size + 1)]
    edges = tuple(edge(a, [b]) for a, b in zip(threads, threads[1:] + threads[:1], strict=True))
    ids = tuple(each.id for each in threads)
    finding = Finding("deadlock", "proven", "A ring.", "Order the locks.", ids, (), edges, size)
    return snapshot("hung", threads, finding)


def test_a_deadlock_across_processes():
    assert (
        render_text(made.gil_deadlock(), saved="client.ftx", width=90)
        == """\
DEADLOCK (likely)  2 processes, 3 threads, no progress for 88 s
MainThread holds the GIL while it waits for a reply that 'sender' needs the GIL to request

 ┌▶ client 8731/8740 "sender"  client.py:14 send_loop > pthread_cond_timedwait
 │    wants the GIL of 8731, held by "MainThread"                       [read from memory]
 │  client 8731 "MainThread"   client.py:19 <module> > recv_msg > recv
 │    waits for bytes on :37148 ↔ :37987, which needs server 8747        [from the kernel]
 │  server 8747 "MainThread"   server.py:6 serve > recv
 │    waits for bytes on :37987 ↔ :37148, which needs client 8731/8740
 └─                                                [inferred from history: 50 of 50 sends]

Messages  none lost: 200 B sent and read each way.
Fix       Release the GIL around the blocking call in recv_msg (Cython: `with nogil`).

Hidden    3 background threads; --verbose shows all. No events dropped.
Saved     client.ftx"""
    )


def test_ranks_are_grouped_and_the_chain_ends_at_the_odd_one():
    lines = render_text(made.collective_mismatch()).splitlines()
    [majority] = [line for line in lines if "ranks 0-2,4-7" in line]
    [odd] = [line for line in lines if "└▶" in line]
    assert "train.py:44 step > all_reduce" in majority
    assert "rank 3" in odd and "train.py:40 step > barrier" in odd


def test_ranks_in_one_call_take_one_place_in_a_cycle():
    hung = made.collective_mismatch()
    odd, *others = hung.threads.values()
    edges = (edge(odd, others), *hung.findings[0].edges)
    text = render_text(
        snapshot("hung", [odd, *others], replace(hung.findings[0], edges=edges, cycle_length=2))
    )
    assert "┌▶ rank 3 " in text and "│  ranks 0-2,4-7 " in text
    assert "Victims" not in text and "such as" not in text


@pytest.mark.parametrize("big", [lambda: made.collective_mismatch(10_000), lambda: ring(10_000)])
def test_ten_thousand_threads_fit_one_screen(big):
    text = render_text(big())
    assert len(text.splitlines()) <= 24 and "10,000 threads" in text


def test_a_long_cycle_says_how_much_is_left_out():
    assert "… 15 more threads" in render_text(ring(20))
    assert "mutex m10," in render_text(ring(20), verbose=True)


def test_a_thread_that_waits_for_itself():
    assert "wants mutex m1, which it holds itself" in render_text(ring(1))


def test_victims_are_grouped_with_the_odd_one_first():
    hung = ring(2)
    victims = [*(locker(tid, "serve") for tid in range(10, 60)), locker(60, "audit")]
    finding = replace(hung.findings[0], victims=tuple(each.id for each in victims))
    text = render_text(snapshot("hung", [*hung.threads.values(), *victims], finding))
    assert text.index("Victims") < text.index("audit") < text.index("50 threads")
    assert text.count("serve") == 1


def test_ranks_that_spin_in_one_call_are_grouped_wherever_they_were_caught():
    def rank(number, call):
        stack = (
            Frame(f"poll{number}", "libmpi.so"),
            Frame(call, "libmpi.so"),
            Frame("main", "job"),
        )
        wait = Wait("collective", "ranks", "key", call, restless=True)
        return thread(number, number, "job", stack, wait, process="job", rank=number)

    ranks = [rank(number, "MPI_Barrier" if number == 2 else "MPI_Bcast") for number in range(5)]
    text = render_text(snapshot("idle", ranks, foreground=[each.id for each in ranks]))
    assert text.index("rank 2 ") < text.index("ranks 0-1,3-4")


def test_a_stall_is_not_presented_as_a_hang():
    holder, waiter = replace(locker(1), motion="stopped", wait=None), locker(2)
    edges = (edge(waiter, [holder]),)
    finding = Finding("blocked-holder", "possible", "S.", "A.", (holder.id,), (waiter.id,), edges)
    text = render_text(snapshot("stalled", [holder, waiter], finding))
    assert text.startswith("STALLED, or only slow: BLOCKED HOLDER (possible)")
    assert text.index("wants mutex m2, held by") < text.index("└▶ bank 1") < text.index("stopped")


def test_a_chain_goes_on_from_one_culprit_to_the_next():
    reader, keeper = locker(1), replace(locker(2, "keep_open"), motion="stopped")
    ids, edges = (reader.id, keeper.id), (edge(reader, [keeper]),)
    finding = Finding("abandoned-wait", "likely", "S.", "A.", ids, edges=edges)
    text = render_text(snapshot("hung", [reader, keeper], finding))
    assert "┌─ bank 1 " in text and "└▶ bank 1/2" in text and "Also" not in text


def test_busy_shows_the_hot_functions():
    spinner = replace(locker(1), motion="busy", wait=None)
    hot = (HotFunction("solve", 0.9, "bank"), HotFunction("parse", 0.1, None, "/app/a.py", 3))
    finding = Finding("busy", "possible", "S.", "A.", (spinner.id,), hot_functions=hot)
    text = render_text(snapshot("busy", [spinner], finding))
    assert "90%  solve (bank)" in text and "10%  parse (a.py:3)" in text


def test_idle_and_running_say_where_the_threads_are():
    workers = made.idle_workers(4)
    main = locker(1, motion="moving")
    idle = render_text(snapshot("idle", workers, foreground=[each.id for each in workers]))
    assert idle.startswith("IDLE") and "4 threads" in idle and "pool.py:8 work" in idle
    running = render_text(snapshot("running", [*workers, main], foreground=[main.id]))
    assert "transfer" in running and "pool.py" not in running and "4 background threads" in running


def test_the_users_source_line_is_under_its_thread():
    hung = replace(made.gil_deadlock(), sources={"/app/server.py": {6: "  peer.recv(4)\x1b[2J"}})
    lines = render_text(hung).splitlines()
    below = lines[next(n for n, line in enumerate(lines) if "server.py:6" in line) + 1]
    assert "peer.recv(4)" in below and below.isprintable()


def test_verbose_shows_every_thread_and_the_ledger():
    brief, verbose = (render_text(made.gil_deadlock(), verbose=flag) for flag in (False, True))
    for text in "/app/pool.py:8", "threading.py:975", "200 B written":
        assert text in verbose and text not in brief


def test_everything_that_qualifies_the_answer_is_shown():
    hung = ring(2)
    first = replace(hung.findings[0], details=("a detail",), last_events=(PastEvent(3, "an exit"),))
    text = render_text(
        replace(
            hung,
            findings=(first, *[replace(first, summary=f"cause {n}") for n in range(20)]),
            notes=(Note("runtime-mismatch", "two OpenMPs"),),
            blind_spots=tuple(f"spot {n}" for n in range(30)),
            dropped_events=12,
            ending="It was killed.",
        )
    )
    for part in "a detail", "an exit", "cause 2", "two OpenMPs", "spot 0", "26 more", "killed":
        assert part in text
    assert "dropped 12 events" in text


@pytest.mark.parametrize("width", [60, 80, 140])
def test_lines_fit_the_width(width):
    for each in made.gil_deadlock(), made.collective_mismatch():
        assert max(map(len, render_text(each, width=width).splitlines())) <= width


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
def test_a_terminal_without_unicode_gets_an_ascii_drawing(encoding):
    text = render_text(made.gil_deadlock(), encoding=encoding)
    assert text.isascii() and " +> client" in text and "<->" in text


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_names_cannot_act_on_the_terminal(name, verbose):
    text = render_text(made.hostile(name), verbose=verbose, saved=name, width=1000)
    assert all(line.isprintable() for line in text.split("\n"))
    assert name.encode("unicode_escape").decode().replace("\\\\", "\\") in text
