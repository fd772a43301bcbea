"""Frames and objects, read from real interpreters."""

import random
import struct
import sys

import psutil
import pytest
from pystack.engine import get_process_threads

from futextrace.model.events import BlindSpot, ProcessInfo
from futextrace.model.state import Frame
from futextrace.tracee import procfs
from futextrace.tracee.cpython import layouts
from futextrace.tracee.cpython.flow import flow_of
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.reach import Search
from futextrace.tracee.cpython.runtime import RuntimeFinder
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.live import live_process
from futextrace.tracee.live_memory import LiveMemory
from futextrace.waits.python.cython import source_name
from futextrace.waits.python.stacks import merge
from tests.support.pythons import MAIN, OTHERS, SCRIPTS, python, start, versions
from tests.support.sampling import sample_events, sample_once, sample_until


def asleep(pid):
    def napping(thread):
        return thread.syscall and any(frame.function == "nap" for frame in thread.stack)

    return sample_until(pid, lambda sample: all(map(napping, sample.threads)))


def read(pid, memory=None):
    process = live_process(pid)
    process.refresh()
    process.outer_tids = {tid: tid for tid in procfs.list_tids(pid)}
    runtime = process.part(RuntimeFinder).find()
    process.close()
    process.memory = memory or process.memory
    return Interpreter(process, runtime)


def functions(thread):
    return [frame.function.rpartition(".")[2] for frame in thread.stack]


@versions(*MAIN, *OTHERS)
def test_objects(jobs, version):
    job = start(jobs, version, "reader.py", "values")
    asleep(job.pid)
    _, inner, outer, *_ = read(job.pid).threads[job.pid].frames

    def numbers(objects):
        return [each.as_int() for each in objects]

    assert inner.local("argument").as_str() == "in a cell"
    assert numbers(inner.local("numbers").items()) == [0, 1, -5, 2**40, -(2**70), 1]
    texts = [each.as_str() for each in outer.local("texts").items()]
    assert texts == ["plain", "café", "→ arrow", "🐍", "subclass"]
    assert numbers(outer.local("queue").items()) == list(range(70, 200))
    assert set(numbers(outer.local("members").items())) == set(range(20)) - {3, 4}
    table = {key.as_int(): value.as_str() for key, value in outer.local("table").entries()}
    assert table == {number: str(number) for number in range(300) if number != 7}
    assert list(outer.local("small").attributes()) == ["field0", "field1", "field2"]
    assert outer.resolve(("large", "field49")).as_int() == 49
    assert outer.resolve(("opened", "extra")).as_int() == 9
    assert outer.resolve(("small", "shared")).as_str() == "of the class"
    assert outer.resolve(("slotted", "filled")).as_number() == 1.5
    assert not outer.resolve(("slotted", "empty", "anything"))
    assert outer.globals.get("__name__").as_str() == "__main__"


@versions(*MAIN, "3.10", "3.12")
def test_frames_agree_with_pystack(jobs, version):
    if version.endswith("t"):
        pytest.skip("the comparison is made on builds with a GIL")
    job = start(jobs, version, "reader.py", "stacks")
    sample = asleep(job.pid)
    expected = {}
    for thread in get_process_threads(job.pid, stop_process=False):
        codes = [frame.code for frame in thread.frames if frame.code.filename != "__init__"]
        expected[thread.tid] = [
            (code.scope.rpartition(".")[2], code.filename, code.location.lineno)
            for code in reversed(codes)
        ]
    assert expected == {
        thread.tid: [
            (f.function.rpartition(".")[2], f.file, f.line) for f in thread.stack if f.python
        ]
        for thread in sample.threads
    }


@versions(*MAIN, *OTHERS)
def test_python_frames_replace_the_interpreters(jobs, version):
    job = start(jobs, version, "reader.py", "stacks")
    threads = {thread.name: thread for thread in asleep(job.pid).threads}
    assert set(threads) == {"MainThread", "deep", "constructor"}
    stack = threads["constructor"].stack
    names = [frame.function.rpartition(".")[2] for frame in stack if frame.python]
    assert names[:9] == ["nap", "<lambda>", "generator", *["descend"] * 4, "__init__", "run"]
    assert {frame.module for frame in stack if not frame.python} == {"libc.so.6"}
    assert any(frame.function.endswith("Worker.__init__") for frame in stack)
    assert not stack[0].python and not stack[-1].python
    source = (SCRIPTS / "reader.py").read_text().splitlines()
    key = next(frame for frame in stack if frame.function.endswith("<lambda>"))
    assert "key=lambda" in source[key.line - 1]
    assert functions(threads["deep"]).count("descend") == 201


@versions(*MAIN)
def test_a_forked_child_in_another_pid_namespace(jobs, version):
    command = (python(version), "-B", SCRIPTS / "reader.py", "forked")
    job = jobs.start("unshare", "--pid", "--fork", "--kill-child", *command)
    parent, child = psutil.Process(job.pid).children(recursive=True)
    assert {thread.name for thread in asleep(parent.pid).threads} == {"MainThread", "forker"}
    (survivor,) = asleep(child.pid).threads
    assert survivor.inner_tid and survivor.name == "survivor" and "forker" in functions(survivor)


@versions(*MAIN)
def test_during_shutdown(jobs, version):
    job = start(jobs, version, "reader.py", "shutting_down")

    def settled(sample):
        main, *others = sample.threads
        return main.wait and all(each.wait and "shut down" in each.wait.label for each in others)

    main = sample_until(job.pid, settled).threads[0]
    assert "__del__" in functions(main)
    assert main.wait.facts["at_exit"] == 1


def test_the_libpython_that_runs_is_the_one_that_is_read(jobs):
    libraries = [
        library
        for version in ("3.8", "3.14")
        for library in python(version).parents[1].glob(f"lib/libpython{version}.so.1.0")
    ]
    if not libraries:
        pytest.skip("no other Python with a shared library is installed")
    job = start(jobs, "3.11", "reader.py", "second_libpython", libraries[0])
    assert "second_libpython" in functions(asleep(job.pid).threads[0])
    (info,) = [event for event in sample_events(job.pid) if isinstance(event, ProcessInfo)]
    assert str(libraries[0].resolve()) in info.libraries
    assert info.python.startswith("3.11.")


def test_an_unknown_version_is_a_blind_spot_with_native_stacks(jobs, monkeypatch):
    job = start(jobs, None, "reader.py", "stacks")
    asleep(job.pid)
    monkeypatch.delitem(layouts.LAYOUTS, (sys.version_info.minor, False))
    spots = [event.text for event in sample_events(job.pid) if isinstance(event, BlindSpot)]
    assert any(f"runs Python 3.{sys.version_info.minor}" in text for text in spots)
    stack = sample_once(job.pid).threads[0].stack
    assert stack and not any(frame.python for frame in stack)


class Overlay(LiveMemory):
    """The real process, with some words changed on their way to the reader."""

    def __init__(self, pid, change):
        super().__init__(pid)
        self.change = change

    def read_some(self, address, size):
        data = bytearray(super().read_some(address, size))
        self.change(address, data)
        return bytes(data)


@versions(*MAIN)
def test_cyclic_frame_and_thread_lists_end(jobs, version):
    job = start(jobs, version, "reader.py", "stacks")
    asleep(job.pid)
    sound = read(job.pid)
    frames, layout = sound.threads[job.pid].frames, sound.layout
    links = {
        frames[1].address + layout.frame_previous: frames[0].address,
        sound.states[-1].state + layout.thread_next: sound.states[0].state,
    }

    def tie(address, data):
        for place, value in links.items():
            if address <= place <= address + len(data) - 8:
                struct.pack_into("Q", data, place - address, value)

    broken = read(job.pid, Overlay(job.pid, tie))
    assert len(broken.states) == 3
    assert [frame.code.function for frame in broken.threads[job.pid].frames] == ["nap", "stacks"]


@versions(*MAIN)
def test_corrupt_objects_cause_no_crash(jobs, version):
    job = start(jobs, version, "reader.py", "values")
    asleep(job.pid)
    frames_read = 0
    sound = read(job.pid)
    for seed in range(0, 60, 2):

        def damage(address, data, seed=seed):
            chance = random.Random(seed ^ address)
            for _ in range(seed // 3):
                place, other = (8 * chance.randrange(len(data) // 8) for _ in range(2))
                wild = chance.choice((-1, 1 << 62, 7, address + place, address + other))
                data[place : place + 8] = chance.choice(
                    (struct.pack("q", wild), data[other : other + 8], chance.randbytes(8))
                )

        sound.process.memory = Overlay(job.pid, damage)
        sound.runtime.caches.code.clear()
        interpreter = Interpreter(sound.process, sound.runtime)
        search = Search(interpreter, 500)
        for frame in (frame for thread in interpreter.states for frame in thread.frames):
            frames_read += bool(frame.frame.python)
            search.add_frame(frame)
            if flow := flow_of(frame):
                flow.acquired(frame.offset)
            for value in frame.locals().values():
                search.add(value.address)
                assert len(value.items()) + len(value.entries()) <= 4 * 8192
        search.run()
    assert frames_read > 50


def test_python_frames_survive_a_short_native_stack(jobs):
    job = start(jobs, None, "reader.py", "values")
    asleep(job.pid)
    interpreter = read(job.pid)
    frames, binary = interpreter.threads[job.pid].frames, interpreter.runtime.module
    expected = tuple(frame.frame for frame in frames)
    assert merge((), frames, binary) == expected
    names = ("recv", "__pyx_pf_3rpc_recv_msg", "__pyx_pw_3rpc_1recv_msg", "__Pyx_CyFunction_Call")
    native = [NativeFrame(Frame(name, "rpc.so"), 0, None) for name in names]
    native.append(NativeFrame(Frame("PyObject_Vectorcall", binary), 0, None))
    shown = (Frame("recv", "rpc.so"), Frame("recv_msg", "rpc.so"))
    assert merge(native, frames, binary) == shown + expected


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__pyx_pw_3rpc_1recv_msg", "recv_msg"),
        ("__pyx_pw_3rpc_3get_msg", "get_msg"),
        ("__pyx_pf_3rpc_recv_msg", "recv_msg"),
        ("__pyx_pf_3rpc_4recv_msg", "recv_msg"),
        ("__pyx_pf_3rpc_6Client_recv_msg.isra.0", "recv_msg"),
        ("__pyx_pw_3dgl_4_ffi_3rpc_6Client_11__call__", "__call__"),
        ("__pyx_pf_3dgl_4_ffi_3rpc_send", "send"),
        ("__pyx_f_3rpc__next_event", "_next_event"),
        ("__pyx_pymod_exec_rpc", None),
    ],
)
def test_cython_names(symbol, name):
    assert source_name(symbol, "rpc.cpython-311-x86_64-linux-gnu.so") == name
