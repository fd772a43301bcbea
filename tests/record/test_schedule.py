"""The sampling policy, on a simulated clock."""

import itertools

from futextrace.record import pulse
from futextrace.record.pulse import Pulse
from futextrace.record.schedule import BUDGET, Schedule
from futextrace.tracee.state import Status


def simulate(monkeypatch, threads, seconds, cost, *, runnable=False, **options):
    """`threads` maps (pid, tid) to a function of time: how hard it works, where 1 is half a core.

    Returns the time and the scope of each round.
    """
    ran = dict.fromkeys(threads, 0.0)
    sleeps = itertools.count(step=10)
    monkeypatch.setattr(pulse, "cpu_times", lambda pid, tid: (ran[pid, tid], 0.0))
    monkeypatch.setattr(pulse, "_wants_cpu", lambda pid, tid: runnable)
    monkeypatch.setattr(pulse, "process_cpu", lambda pid: sum(ran[k] for k in ran if k[0] == pid))
    monkeypatch.setattr(pulse.procfs, "read_text", lambda path: "")
    monkeypatch.setattr(pulse.procfs, "list_tids", lambda pid: [t for p, t in ran if p == pid])
    status = Status
    monkeypatch.setattr(pulse.procfs, "read_status", lambda p, t: status(p, t, next(sleeps), 0, 0))
    beats, schedule, rounds = Pulse(), Schedule(0.0, **options), []
    for tick in range(seconds * 10):
        now = tick / 10
        for key, works in threads.items():
            ran[key] += 0.05 * works(now)
        if tick % 2 == 0:
            schedule.notice(beats.take(now, {pid for pid, _ in threads}))
        if due := schedule.due(now):
            rounds.append((now, due.pids))
            schedule.round_taken(due, now, now)
            whole = due.pids is None
            schedule.spend(cost if whole else cost / 10, whole_round=whole)
    return rounds


def always(now):
    return True


def between(rounds, start, end):
    return [at for at, _ in rounds if start <= at < end]


def test_a_working_job_gets_a_round_every_few_seconds(monkeypatch):
    rounds = simulate(monkeypatch, {(1, 1): always}, 60, cost=0.01)
    assert 15 <= len(between(rounds, 10, 60)) <= 17


def test_a_working_job_that_is_costly_to_read_gets_fewer(monkeypatch):
    rounds = simulate(monkeypatch, {(1, 1): always}, 130, cost=0.04)
    assert 5 <= len(between(rounds, 30, 130)) <= 6


def test_but_not_once_the_user_has_said_how_long_is_too_long(monkeypatch):
    rounds = simulate(monkeypatch, {(1, 1): always}, 130, cost=0.04, timed=True)
    assert 9 <= len(between(rounds, 30, 130)) <= 10


def test_a_helper_that_works_a_little_is_not_a_stall_each_time_it_works_less(monkeypatch):
    threads = {(1, 1): always, (1, 2): lambda now: 0.14 if now % 1.5 < 0.4 else 0.06}
    assert len(between(simulate(monkeypatch, threads, 60, cost=0.01), 10, 60)) <= 17


def test_a_light_worker_that_turns_to_polling_is_noticed(monkeypatch):
    threads = {(1, 1): lambda now: 0 if 5 < now < 6 else 0.14 if now < 41 else 0.01}
    for beside in {}, {(1, 2): always}:
        assert len(between(simulate(monkeypatch, threads | beside, 45, cost=0.01), 41.5, 44)) >= 3


def test_what_was_idle_at_the_attach_costs_no_further_rounds(monkeypatch):
    alone = simulate(monkeypatch, {(1, 1): always}, 10, cost=0.01)
    assert simulate(monkeypatch, {(1, 1): always, (2, 2): lambda now: 0}, 10, cost=0.01) == alone
    assert len(between(alone, 0, 2.5)) == 3


def test_a_stall_gets_three_rounds_in_three_seconds_and_then_fewer(monkeypatch):
    rounds = simulate(monkeypatch, {(1, 1): lambda now: now < 20}, 90, cost=0.01)
    early = between(rounds, 20.5, 23)
    assert len(early) >= 3
    assert early[1] < 21.6
    assert early[2] - early[0] >= 1
    assert 4 <= len(between(rounds, 40, 90)) <= 5


def test_a_stall_in_one_thread_is_noticed_while_others_work(monkeypatch):
    threads = {(1, 1): always, (1, 2): lambda now: now < 20}
    assert len(between(simulate(monkeypatch, threads, 30, cost=0.01), 20.5, 22.5)) >= 3


def test_habitual_pauses_keep_to_the_budget_but_a_hang_does_not_wait_for_it(monkeypatch):
    threads = {(1, 1): lambda now: now < 600 and now % 2 < 0.7}
    rounds = simulate(monkeypatch, threads, 610, cost=0.1)
    assert 0.1 * len(between(rounds, 100, 600)) / 500 <= 1.1 * BUDGET
    assert len(between(rounds, 599.3, 602)) >= 3


def test_with_no_budget_left_only_the_stalled_process_is_read_at_once(monkeypatch):
    threads = {(1, 1): always, (2, 2): lambda now: now < 20}
    rounds = simulate(monkeypatch, threads, 23, cost=1.0)
    assert [pids for at, pids in rounds if at > 20] == [{2}] * 3


def restless_pool():
    """40 workers, each of which pauses every 20 s, for 1 to 3 s."""

    def worker(n):
        return lambda now: (now + n / 2) % 20 > 1 + (n * 7 + (now + n / 2) // 20 * 3) % 11 / 5

    return {(n, n): worker(n) for n in range(1, 41)}


def test_a_large_pool_that_keeps_pausing_stays_within_the_budget(monkeypatch):
    rounds = simulate(monkeypatch, restless_pool(), 700, cost=0.3)
    spent = sum(0.3 if pids is None else 0.03 for at, pids in rounds if at >= 100)
    assert spent / 600 <= 1.2 * BUDGET


def test_one_worker_of_that_pool_is_read_once_it_outlasts_the_pauses(monkeypatch):
    threads = restless_pool() | {(99, 99): lambda now: now < 100}
    rounds = simulate(monkeypatch, threads, 106, cost=0.3)
    assert sum(pids is None or 99 in pids for at, pids in rounds if at > 100) >= 3


def test_all_of_that_pool_is_read_when_it_stops(monkeypatch):
    threads = {
        key: lambda now, w=works: now < 100 and w(now) for key, works in restless_pool().items()
    }
    rounds = simulate(monkeypatch, threads, 106, cost=0.3)
    assert sum(pids is None for at, pids in rounds if at > 100) >= 3


def test_a_stall_is_followed_closely_for_a_short_hang_after(monkeypatch):
    rounds = simulate(monkeypatch, {(1, 1): lambda now: now < 20}, 40, cost=0.03)
    assert max(b - a for a, b in itertools.pairwise(between(rounds, 20.5, 35))) <= 2.6


def test_a_thread_that_waits_for_a_cpu_has_not_stalled(monkeypatch):
    threads = {(1, 1): lambda now: now < 40}
    starved, asleep = (simulate(monkeypatch, threads, 43, 0.04, runnable=r) for r in (True, False))
    assert len(between(starved, 40, 43)) <= 1 < len(between(asleep, 40, 43))
