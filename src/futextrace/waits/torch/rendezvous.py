"""Where ranks, or torchrun's agents, mean to find each other. Their Python frames say it."""

import re
import zlib
from urllib.parse import urlsplit

from futextrace.model.ranks import Meeting, RankCall
from futextrace.model.state import Wait
from futextrace.tracee.cpython.frames import suspended_frame
from futextrace.tracee.cpython.interpreter import PythonThread
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.parallel import calls
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.sample import Sample, SampledThread

_DIALLING = ("c10d::detail::Socket::connect", "c10d::detail::TCPClient::connect")
_ENDPOINT = re.compile(r"\[?(.*?)\]?(?::(\d{1,5}))?")
_DEFAULT_PORT = 29400  # of the c10d backend
_AGENT = "rendezvous"


def of_rank(thread: SampledThread) -> Wait:
    """For a thread that waits in a store, under init_process_group."""
    python = _python(thread)
    return _wait(thread, "init_process_group", _rank_meeting(thread, python) if python else None)


def decode_agent(thread: SampledThread) -> Wait | None:
    if not any(frame.python and frame.function == "launch_agent" for frame in thread.stack):
        return None
    python = _python(thread)
    launch = python and python.find("launcher/api", "launch_agent")
    if not python or not launch or (thread.wait and thread.wait.nature == "lock"):
        return None
    joining = python.find("server/api", "_rendezvous")
    if not joining and not python.find("rendezvous/c10d_rendezvous_backend", "_create_tcp_store"):
        return None
    config = launch.local("config")
    backend, size = config.attr("rdzv_backend").as_str(), config.attr("min_nodes").as_int()
    endpoint = _ENDPOINT.fullmatch((config.attr("rdzv_endpoint").as_str() or "").strip())
    if backend not in ("static", "c10d") or not endpoint or not size:
        return None
    host, port = endpoint[1] or "localhost", int(endpoint[2] or _DEFAULT_PORT)
    run = zlib.crc32((config.attr("run_id").as_str() or "").encode(errors="replace"))
    place, joined = config.attr("rdzv_configs").get("rank").as_int(), None
    if backend == "c10d":
        handler = joining.local("spec").attr("rdzv_handler") if joining else Object(launch.heap, 0)
        state = handler.attr("_state_holder", "_state")
        place, joined = None, state.attr("participants").length() or None
        # A spare node waits by design, and the last call after a quorum ends by itself.
        if state.attr("complete").as_int() or (joined or 0) >= size:
            return None
    clients = _clients(thread.sample, port)
    meeting = Meeting(
        size,
        place,
        host,
        port,
        run=run,
        of_nodes=True,
        serves=clients is not None,
        connected=_is_connected(thread),
        joined=joined if backend == "c10d" else clients,
    )
    return _wait(thread, _AGENT, meeting)


def place_of_joiner(sample: Sample) -> tuple[int, int] | None:
    """The rank and the world size that it has given to init_process_group."""
    for thread in sample.threads:
        meeting = thread.wait and thread.wait.call and thread.wait.call.meeting
        if meeting and not meeting.of_nodes and meeting.place is not None:
            return meeting.place, meeting.size
    return None


def _wait(thread: SampledThread, operation: str, meeting: Meeting | None) -> Wait:
    return Wait(
        kind="collective",
        nature="ranks",
        key=f"ranks:{thread.sample.process.pid}:{operation}",
        label="torchrun's rendezvous" if operation == _AGENT else operation,
        evidence="stack",
        version=meeting.joined if meeting else None,
        restless=True,  # the store is polled
        counted=True,  # the call is made once
        call=RankCall("torch", operation, "setup", meeting=meeting),
    )


def _python(thread: SampledThread) -> PythonThread | None:
    interpreter = interpreter_of(thread.sample)
    return interpreter.threads.get(thread.tid) if interpreter else None


def _rank_meeting(thread: SampledThread, python: PythonThread) -> Meeting | None:
    call = python.find("distributed/distributed_c10d", "init_process_group")
    if call is None:
        return None
    # The handler is a generator: it runs while the store is made, and is suspended after that.
    handler = python.find("distributed/rendezvous", "_create_c10d_store")
    numbered = handler or call
    place, size = numbered.local("rank").as_int(), numbered.local("world_size").as_int()
    if place is None or size is None or not 0 <= place < size < 1 << 24:
        return None
    url = urlsplit(call.local("init_method").as_str() or "")
    host, port = (url.hostname, url.port) if url.scheme == "tcp" else (None, None)
    if handler:
        host, port = handler.local("hostname").as_str(), handler.local("port").as_int()
    elif url.scheme == "env" and (handler := suspended_frame(call.local("rendezvous_iterator"))):
        host, port = handler.local("master_addr").as_str(), handler.local("master_port").as_int()
    port = port if port and 0 < port < 1 << 16 else None
    clients = _clients(thread.sample, port) if port else None
    return Meeting(
        size,
        place,
        host,
        port,
        path=url.path if url.scheme == "file" else None,
        serves=clients is not None,
        connected=_is_connected(thread),
        joined=clients,
    )


def _is_connected(thread: SampledThread) -> bool:
    return not any(name.startswith(_DIALLING) for name in calls.function_names(thread))


def _clients(sample: Sample, port: int) -> int | None:
    """Connections to its store, its own among them. None unless it listens on the port."""
    own = {file.key for file in sample.files.values()}
    states = [
        socket.state
        for socket in sample.sockets
        if socket.protocol == "tcp"
        and socket.local.endswith(f":{port}")
        and f"socket:{socket.inode}" in own
    ]
    return states.count("established") if "listen" in states else None
