import signal
import time

import psutil
import pytest

from futextrace.model.events import Activity, Dropped, LongWait, Spawned, Wakeups
from futextrace.tracee import procfs
from tests.probes.watch import lines, numbers
from tests.support.jobs import wait_until

pytestmark = pytest.mark.ebpf


def test_futex_wakers_are_exact_per_call_site(watch):
    before = time.monotonic()
    job = watch.start("two_call_sites.c")
    watch.until_exit(job)
    truth = {(tid, sp, waker): (n, word) for tid, sp, waker, n, word in lines(job, "woke")}
    waiter = next(iter(truth))[0]
    seen = watch.newest(Wakeups, "tid", "stack_pointer", "waker", tid=waiter)
    assert len({sp for _, sp, _ in truth}) == 2
    assert {key: (e.count, e.address) for key, e in seen.items()} == truth
    assert all(e.pid == job.pid and before < e.last < time.monotonic() for e in seen.values())
    assert watch.activity(waiter).woken == 61 and not any(e.timed for e in seen.values())


def test_an_exiting_thread_is_the_waker_of_its_joiner(watch):
    job = watch.start("pollers.c")
    watch.until_exit(job)
    wakers = {event.waker for event in watch.all(Wakeups, tid=job.pid)}
    assert wakers and wakers <= {event.tid for event in watch.all(Spawned, pid=job.pid)}


def test_wakeups_that_race_with_sleep_are_counted_once(watch):
    job = watch.start("racing_wakes.c")
    job.wait_for("played", 2)
    watch.collect()
    (first, woke_first), (second, woke_second) = lines(job, "played")
    for waker, waiter, dequeued in ((first, second, woke_first), (second, first, woke_second)):
        sites = watch.newest(Wakeups, "stack_pointer", tid=waiter, waker=waker).values()
        counted = sum(site.count for site in sites)
        # A waiter that is dequeued before it sleeps needs no wake-up. libc's locks are other sites.
        assert 0 < max(site.count for site in sites) <= dequeued
        assert counted == watch.activity(waker).wakes == watch.activity(waiter).woken


def test_timers_are_not_charged_to_the_thread_that_they_interrupt(watch):
    job = watch.start("timeouts.c")
    job.wait_for("done")
    watch.collect()
    sleepers = [watch.activity(event.tid) for event in watch.all(Spawned, pid=job.pid)]
    assert len(sleepers) == 3
    for sleeper in sleepers:
        assert 0 < sleeper.waits <= 100 and sleeper.woken == 0 and sleeper.blocked > 0
        assert all(wait.waker is None for wait in sleeper.recent)
    assert (watch.activity(job.pid).wakes, watch.activity(job.pid).last_wake) == (0, None)
    assert not watch.all(Wakeups, pid=job.pid)


@pytest.mark.parametrize("channel", ["pipe", "eventfd", "unix", "tcp", "udp"])
def test_a_writer_is_the_waker_of_its_reader(watch, channel):
    job = watch.start("channel.c", channel)
    pid, fd = numbers(job.wait_for("done"))
    watch.until(lambda: watch.all(Activity, tid=pid) and watch.activity(pid).recent, "its waits")
    writer, reader = watch.activity(job.pid), watch.activity(pid)
    assert reader.waits == 25 and writer.wakes == reader.woken and writer.last_wake
    assert [(w.syscall, w.target, w.timed) for w in reader.recent] == [("read", fd, False)] * 4
    wakers = {wait.waker for wait in reader.recent}
    if channel in ("tcp", "udp"):  # a busy kernel may leave the delivery to a thread of its own
        assert reader.woken and wakers <= {job.pid, None}
    else:
        assert reader.woken == 25 and wakers == {job.pid}
    assert not watch.all(Wakeups, pid=pid)


def start_sleeper(watch):
    before = time.monotonic()
    job = watch.start("sleeper.c", go=False)
    tid, sp, word = numbers(job.wait_for("asleep"))
    watch.collect()
    assert before < watch.activity(tid).waiting_since < time.monotonic()
    return job, tid, sp, word


def test_a_wait_older_than_the_attach_is_seeded(watch):
    job, tid, sp, word = start_sleeper(watch)
    attached = watch.activity(tid).waiting_since
    time.sleep(0.1)  # makes it a long wait
    job.tell("w")
    (event,) = watch.until(lambda: watch.all(LongWait, tid=tid), "the wait's end")
    wait = event.wait
    assert (wait.syscall, wait.target, wait.futex_op, wait.timed) == ("futex", word, 0x80, True)
    assert (wait.began, wait.waker, wait.stack_pointer) == (attached, job.pid, sp)


def test_a_signal_ends_a_wait_but_its_sender_is_no_waker(watch):
    job, tid, *_ = start_sleeper(watch)
    job.tell("s")
    watch.until(lambda: watch.activity(tid).waits, "the signal")
    assert watch.activity(tid).woken == watch.activity(job.pid).wakes == 0


def test_a_wait_restarted_after_a_stop_is_still_a_futex_wait(watch):
    job, tid, sp, word = start_sleeper(watch)
    job.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: procfs.read_stat(job.pid, tid).state == "T", "the stop")
    psutil.Process(job.pid).resume()
    wait_until(
        lambda: (
            getattr(procfs.read_syscall(job.pid, tid), "name", None) == "restart_syscall"
            and procfs.read_stat(job.pid, tid).state == "S"
        ),
        "the restart",
    )
    job.tell("w")
    (event,) = watch.until(lambda: watch.all(Wakeups, tid=tid), "the wake-up")
    assert (event.stack_pointer, event.address, event.waker, event.count) == (sp, word, job.pid, 1)
    assert event.timed
    watch.until(lambda: len(watch.activity(tid).recent) == 2, "its waits")
    assert [wait.syscall for wait in watch.activity(tid).recent] == ["futex", "futex"]


def test_threads_that_stop_each_other_for_a_signal_are_no_wakers(watch):
    job = watch.start("opposite_locks.c")

    def all_threads(condition):
        tids = procfs.list_tids(job.pid)
        return len(tids) == 2 and all(map(condition, tids))

    def wants_a_mutex(tid):
        call = procfs.read_syscall(job.pid, tid)
        return call and call.name == "futex" and call.args[2] == 2

    def totals():
        watch.collect()
        threads = watch.newest(Activity, "tid", pid=job.pid).values()
        return sum(t.waits for t in threads), sum(t.woken + t.wakes for t in threads)

    wait_until(lambda: all_threads(wants_a_mutex), "the deadlock")
    waits, wakeups = totals()
    job.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: all_threads(lambda t: procfs.read_stat(job.pid, t).state == "T"), "the stop")
    assert totals() == (waits + 2, wakeups)


def test_repeated_timeouts_are_counted_but_stored_once(watch):
    # On a busy machine the kernel may run no probe during one timer interrupt, and every timeout
    # that it delivers then goes uncounted. So a run may fall short, but one of them must be exact.
    for _ in range(20):
        job = watch.start("pollers.c")
        watch.until_exit(job)
        pollers = [event.tid for event in watch.all(Spawned, pid=job.pid)]
        counts = [watch.activity(tid).waits for tid in pollers]
        assert max(counts) <= 20
        assert [len(watch.all(LongWait, tid=tid)) for tid in pollers] == [1] * 20
        assert not watch.all(Dropped)
        if counts == [20] * 20:
            break
    assert counts == [20] * 20


def test_totals_repeat_nothing_that_is_unchanged(watch):
    _, tid, *_ = start_sleeper(watch)
    watch.collect()
    assert len(watch.all(Activity, tid=tid)) == 1
