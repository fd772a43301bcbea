"""Each export is read back by its real consumer."""

import json
import re
import subprocess
from collections import defaultdict
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from futextrace.api import Job, open_job
from futextrace.model.events import (
    Activity,
    Exited,
    LongWait,
    PastWait,
    ProcessInfo,
    ProcessSample,
    Traffic,
)
from futextrace.model.gpu import DriverCall, Gpu, GpuSample
from futextrace.model.ranks import Operation
from futextrace.model.state import Frame, OpenFile, Socket, ThreadSample, Wait
from futextrace.model.timeline import Lane, Phase, Timeline
from futextrace.render import exports
from futextrace.render.safe import plain
from futextrace.trace.memory import MemoryWriter
from tests.parallel.simulated import Cluster, judged
from tests.support import snapshots as made
from tests.support.jobs import ROOT
from tests.support.snapshots import HOSTILE_NAMES, mutex_deadlock_events, started
from tests.tui import scenes


def job(*event_lists):
    recordings = []
    for events in event_lists:
        writer = MemoryWriter()
        writer.write(events)
        recordings.append(writer.recording())
    return Job(recordings)


class Diagnosed:
    """A source with a given diagnosis and no events."""

    recordings = ()

    def __init__(self, snapshot):
        self._snapshot = snapshot

    def diagnose(self):
        return self._snapshot

    def timeline(self):
        lanes = tuple(
            Lane(*(t.id, t.host, t.pid, t.tid, t.name, t.process_name, t.rank), self._phases(t))
            for t in self._snapshot.threads.values()
        )
        return Timeline(0.0, 90.0, lanes)

    def _phases(self, thread):
        return Phase(0.0, "moving"), Phase(2.0, "waiting", thread.wait and thread.wait.label)


def exported(format, source):
    return b"".join(exports.export(format, source))


def probed_events():
    """Thread 11 waits 2 s for thread 10, which sends to process 20 and stays in the driver."""
    wait = Wait("condvar", "signal", "mem:10:1", "condition variable ready")
    waiter = ThreadSample(11, 1, "worker", "S", 0.0, 1, 0, "futex", 64, (Frame("take"),), wait)
    ends = (
        Socket(1, "tcp", "established", "127.0.0.1:1", "127.0.0.1:2"),
        Socket(2, "tcp", "established", "127.0.0.1:2", "127.0.0.1:1"),
    )
    long, short = (
        PastWait(*when, "futex", 1, 0, False, 10, 64) for when in [(101, 103), (104, 104.25)]
    )
    return [
        replace(started(backend="ebpf"), traffic_source="tracepoints"),
        ProcessInfo(100.0, 10, 1, 1, "client"),
        ProcessSample(102.0, 10, (ThreadSample(10, 1, "main", "R", 1.0, 0), waiter), sockets=ends),
        LongWait(103.0, 10, 11, long),
        Activity(105.0, 10, 11, 50, 50, 0, 2.75, recent=(long, short)),
        Traffic(105.0, 10, 10, 1, sent=200, sends=2, last_sent=104.5),
        Traffic(105.0, 20, 20, 2, received=200, receives=2, last_received=104.6),
        DriverCall(105.0, 10, 10, "cuCtxSynchronize", 104.75),
        DriverCall(105.0, 10, 11, "cuMemFree_v2", 104.5, site=1),
        GpuSample(105.0, (Gpu(0, "stand-in", "GPU-0", utilization=100),)),
        Exited(106.0, 20, status=1),
    ]


class Perfetto:
    """Parses with Perfetto's schema, and applies the rules of its track events."""

    def __init__(self, data):
        trace = Trace.FromString(data)
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == len(data), "some fields are not in the schema"
        self.tracks, self.slices, self.instants, self.counters = {}, [], [], []
        events = []
        for packet in trace.packet:
            assert packet.trusted_packet_sequence_id
            if packet.HasField("track_descriptor"):
                self.tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            else:
                assert packet.track_event.track_uuid in self.tracks
                events.append((packet.timestamp / 1e9, packet.track_event))
        self.flows, begun, open_slices = [], {}, defaultdict(list)
        for at, event in sorted(events, key=lambda pair: pair[0]):
            track = self.name(event.track_uuid)
            if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                assert not open_slices[event.track_uuid], "slices overlap"
                open_slices[event.track_uuid].append((track, event.name, at))
            elif event.type == TrackEvent.TYPE_SLICE_END:
                self.slices.append((*open_slices[event.track_uuid].pop(), at))
            elif event.type == TrackEvent.TYPE_COUNTER:
                self.counters.append((track, event.counter_value))
            else:
                self.instants.append((track, event.name))
            begun.update(dict.fromkeys(event.flow_ids, track))
            self.flows += [(begun[id], track, event.name) for id in event.terminating_flow_ids]
        assert not any(open_slices.values())

    def name(self, uuid):
        track = self.tracks[uuid]
        return track.name or track.thread.thread_name or track.process.process_name


def test_perfetto_from_probes():
    trace = Perfetto(exported("perfetto", job(probed_events())))
    assert ("worker", "condition variable ready", 1.0, 3.0) in trace.slices
    assert ("worker", "condition variable ready", 4.0, 4.25) in trace.slices
    assert ("CUDA calls of thread 10", "cuCtxSynchronize", 4.75, 6.0) in trace.slices
    assert trace.flows == [("main", "worker", "woken")] * 2 + [("main", "thread", "receive")]
    assert trace.counters == [("node1 GPU 0 utilization %", 100)]
    assert ("process", "exited") in trace.instants
    assert ("CUDA calls of thread 11", "cuMemFree_v2") in trace.instants  # its end is not known


def test_perfetto_from_samples_alone():
    trace = Perfetto(exported("perfetto", job(mutex_deadlock_events())))
    assert trace.slices.count(("transfer", "mutex transfer", 1.5, 7.0)) == 2
    assert ("Finding 1", "DEADLOCK (proven)", 2.0, 7.0) in trace.slices
    assert ("Verdict", "hung") in trace.instants


def test_perfetto_keeps_hosts_apart_and_joins_their_messages():
    def host(name, end):
        files = (OpenFile(3, "socket", "socket:1"),)
        sample = ProcessSample(
            105.0, 10, (ThreadSample(10, 1, "main", "R", 0.0, 0),), files, (end,)
        )
        return [started(host=name), ProcessInfo(100.0, 10, 1, 1, "job"), sample]

    ends = "10.0.0.1:1", "10.0.0.2:2"
    sender = Socket(1, "tcp", "established", *ends, written=9, since_sent=1.0)
    receiver = Socket(1, "tcp", "established", *ends[::-1], read=9, since_received=1.004)
    trace = Perfetto(exported("perfetto", job(host("a", sender), host("b", receiver))))
    assert len({t.process.pid for t in trace.tracks.values() if t.HasField("process")}) == 2
    assert trace.flows == [("job (a/10)", "job (b/10)", "receive")]


def test_perfetto_from_a_real_recording():
    trace = Perfetto(exported("perfetto", open_job(ROOT / "tests/trace/format-1.ftx")))
    stuck = {name for _, name, began, ended in trace.slices if ended - began > 2}
    assert {"mutex accounts", "mutex audit_log", "DEADLOCK (proven)"} <= stuck


def folded(source):
    rows = [line.rpartition(" ") for line in exported("folded", source).decode().splitlines()]
    return {stack: int(microseconds) / 1e6 for stack, _, microseconds in rows}


def test_folded_from_probes_adds_up_to_the_blocked_time():
    assert folded(job(probed_events())) == {
        "client;worker;take": 2.25,
        "client;worker;[short waits]": 0.5,
    }


def test_folded_from_samples_alone():
    stack = "bank;transfer;{} (bank);transfer (bank);pthread_mutex_lock (libc.so.6)"
    expected = {stack.format("main"): 5.0, stack.format("worker"): 5.0}
    assert folded(job(mutex_deadlock_events())) == expected


def test_jsonl_has_every_event_with_named_fields():
    events = mutex_deadlock_events()
    lines = [json.loads(line) for line in exported("jsonl", job(events)).splitlines()]
    assert [(line["type"], line["at"]) for line in lines] == [
        (type(event).__name__, event.t - 100) for event in events
    ]
    thread = lines[-2]["threads"][0]
    assert (lines[-2]["host"], thread["stack"][0]["function"]) == ("node1", "pthread_mutex_lock")
    [owner] = thread["wait"]["owners"]
    assert (owner["pid"], owner["tid"], thread["inner_tid"]) == (10, 11, None)


def graphviz(source, format):
    command = ["dot", f"-T{format}"]
    result = subprocess.run(
        command, input=exported("dot", source), capture_output=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def test_dot_picks_out_the_cycle_and_dashes_guesses():
    graph = json.loads(graphviz(Diagnosed(made.gil_deadlock()), "json"))
    assert [(edge["tail"], edge["head"]) for edge in graph["edges"]] == [(0, 1), (1, 2), (2, 0)]
    assert [edge.get("style") for edge in graph["edges"]] == [None, None, "dashed"]
    assert all(edge["penwidth"] == "2" for edge in graph["edges"])
    assert "recv_msg" in graph["objects"][1]["label"]


def test_dot_groups_ranks():
    graph = json.loads(graphviz(Diagnosed(made.collective_mismatch(10_000)), "json"))
    odd, others = (node["label"] for node in graph["objects"])
    assert "rank 3 " in odd and "ranks 0-2,4-9999" in others and len(graph["edges"]) == 1


@pytest.mark.parametrize("name", [*HOSTILE_NAMES, "&lt;b&gt;"])
def test_dot_shows_names_as_they_are(name):
    svg = ElementTree.fromstring(graphviz(Diagnosed(made.hostile(name)), "svg"))
    assert len(svg.findall(".//*[@class='node']")) == 3
    text = "".join(each.text or "" for each in svg.findall(".//{*}text"))
    assert "".join(plain(name).split()) in "".join(text.split())


def chromium(page, folder):
    """The page's document as the browser has built it."""
    path = folder / "page.html"
    path.write_bytes(page)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [
        "chromium",
        *options,
        f"--user-data-dir={folder}/profile",
        "--dump-dom",
        path.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout


@pytest.mark.live
def test_html_in_a_browser(tmp_path):
    document = chromium(exported("html", job(mutex_deadlock_events())), tmp_path)
    assert re.search(r"<title>futextrace: .*DEADLOCK \(proven\)</title>", document)
    assert document.count('<div class="edge">') == 2 and '<div class="graph cycle">' in document
    assert document.count('<div class="lane">') == 2
    assert "pthread_mutex_lock (libc.so.6)\ntransfer (bank)" in document
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", document)


@pytest.mark.live
def test_html_makes_no_element_of_a_name(tmp_path):
    def elements(page):
        return re.findall(r"<\w+", re.sub(r'title="[^"]*"', "", page))

    name = HOSTILE_NAMES[3] + '"><p x="\x1b\u202e'
    document = chromium(exported("html", Diagnosed(made.hostile(name))), tmp_path)
    harmless = exported("html", Diagnosed(made.hostile("harmless"))).decode()
    assert [tag for tag in elements(document) if tag != "<head"] == elements(harmless)
    assert "&lt;img src=x" in document and not {"\x1b", "\u202e"} & set(document)


@pytest.mark.parametrize("verdict", ["hung", "idle", "unknown"])
def test_html_leads_with_the_job_the_death_and_the_users_line(verdict):
    page = exported("html", Diagnosed(scenes.launched(verdict))).decode()
    top, _, rest = page.partition("<h2>Timeline</h2>")
    assert "<header>train.py</header>" in top and top.count("KeyError") == 1
    first_box = top.partition("<details")[2].partition("</summary>")[0]
    assert "<mark>100      batch = pipe.recv()</mark>\n101      return batch" in first_box
    assert ("Only batch = pipe.recv() can." in top) == (verdict == "hung")
    lanes, _, rest = rest.partition("<h2>Processes</h2>")
    assert lanes.index("train.py 3") < lanes.index("sh 2") < lanes.index("timer")
    assert "<th>train.py 3</th><td>3.0 GiB resident, I/O 5.0 MiB/s</td>" in rest
    assert re.findall(r"pipe:(\d)", rest) == ["7", "9"]


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_html_keeps_source_and_deaths_as_text(name):
    def elements(text):
        page = exported("html", Diagnosed(scenes.launched_with_names(text))).decode()
        assert page.replace("\n", "").isprintable()
        return re.findall(r"</?\w+", page)

    assert elements(name) == elements("harmless")


@pytest.mark.parametrize("name", ["all_reduce", *HOSTILE_NAMES])
def test_html_marks_where_the_ranks_diverge(name):
    cluster = Cluster(tensor=4, pipeline=1, data=1, steps=1)
    for program in cluster.programs.values():
        program[1] = "tp0", Operation(0, name, site=((name, f"/job/{name}.py", 3),))
    page = exported("html", Diagnosed(judged(cluster.run(host_stops={2: 1})))).decode()
    ranks = page.partition("<h2>Ranks</h2>")[2].partition("<h2>")[0]
    assert "<th class=odd>#2 ◀ diverges" in ranks and "<th class=odd>rank 2" in ranks
    assert "<th>ranks 0-1,3\n<td><code>" in ranks
    assert not {"img", "script", "a"} & set(re.findall(r"<(\w+)", ranks))
    assert page.replace("\n", "").isprintable()


def test_html_stays_small_with_many_ranks():
    assert len(exported("html", Diagnosed(made.collective_mismatch(10_000)))) < 100_000


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_names_stay_text_in_the_other_formats(name):
    source = job(mutex_deadlock_events(name))
    for format in "folded", "jsonl", "dot", "html":
        assert exported(format, source).decode().replace("\n", "").isprintable()
    assert [stack.count(";") for stack in folded(source)] == [4, 4]
    assert Perfetto(exported("perfetto", source)).slices[0][0] == plain(name)
