/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Bytes and calls per thread and socket. */
#pragma once
#include "common.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_DGRAM 2
#define SOCK_SEQPACKET 5
#define MSG_PEEK 0x2
#define MSG_ERRQUEUE 0x2000

enum direction { SENT, RECEIVED };

INLINE void count_traffic(struct thread *thread, u64 socket, enum direction direction, s32 length,
                          u32 flags)
{
    if (length < 0 || !socket || (direction == RECEIVED && flags & (MSG_PEEK | MSG_ERRQUEUE)))
        return;
    /* An empty datagram is a message. On a stream, 0 is the end. */
    if (length == 0 && peek(u16, socket, SOCKET_TYPE) != SOCK_DGRAM)
        return;

    u64 inode = peek(u64, socket, SOCKET_INODE_NUMBER);
    struct traffic_key key = {thread->pid, thread->tid, inode};
    struct traffic *traffic = lookup(TRAFFIC, &key);
    if (!traffic) {
        u16 family = peek(u16, peek(u64, socket, SOCKET_SK), SOCK_FAMILY);
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            return;
        struct traffic zero = {};
        traffic = add_entry(map(TRAFFIC), &key, &zero);
        if (!traffic)
            return;
    }
    struct flow *flow = direction == SENT ? &traffic->sent : &traffic->received;
    flow->last = bpf_ktime_get_ns();
    flow->bytes += length;
    flow->calls++;
}
