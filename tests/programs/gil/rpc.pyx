# cython: language_level=3
"""Waits for replies with the GIL held, unless it is built with -DRELEASE_GIL=1."""

from posix.unistd cimport usleep

cdef extern from "transport.h" nogil:
    bint RELEASE_GIL
    void read_reply(int fd)
    void *fill_inbox(void *fd)
    void take_from_inbox()
    void start_thread(void *(*body)(void *) noexcept nogil, void *argument)
    void open_outbox()
    void post_to_outbox()
    void take_from_outbox()


def recv_msg(int fd):
    if RELEASE_GIL:
        with nogil:
            read_reply(fd)
    else:
        read_reply(fd)


def wait_msg(int fd):
    if RELEASE_GIL:
        with nogil:
            take_from_inbox()
    else:
        take_from_inbox()


def start_receiver(long fd):
    start_thread(fill_inbox, <void *>fd)


cdef void *pump_requests(void *send) noexcept nogil:
    while True:
        take_from_outbox()
        usleep(5000)
        with gil:
            (<object>send)()


def start_native_sender(send):
    """The thread has no Python frames while it waits for the GIL. The caller keeps `send` alive."""
    open_outbox()
    start_thread(pump_requests, <void *>send)


def post():
    post_to_outbox()
