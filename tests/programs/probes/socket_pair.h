/* Two connected sockets of a kind given by name. */
#include "steps.h"
#include <arpa/inet.h>
#include <sys/socket.h>

static inline void connect_pair(const char *kind, int ends[2])
{
    int type = strstr(kind, "dgram") || strstr(kind, "udp") ? SOCK_DGRAM
               : strstr(kind, "seqpacket")                  ? SOCK_SEQPACKET
                                                            : SOCK_STREAM;
    if (strstr(kind, "unix")) {
        check(!socketpair(AF_UNIX, type, 0, ends));
        return;
    }
    struct sockaddr_in four = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    struct sockaddr *address = strchr(kind, '6') ? (void *)&six : (void *)&four;
    socklen_t size = strchr(kind, '6') ? sizeof six : sizeof four;
    int server = socket(address->sa_family, type, 0);
    check(!bind(server, address, size) && !getsockname(server, address, &size));
    check(type == SOCK_DGRAM || !listen(server, 1));
    ends[1] = socket(address->sa_family, type, 0);
    check(!connect(ends[1], address, size));
    ends[0] = type == SOCK_DGRAM ? server : accept(server, NULL, NULL);
    if (type != SOCK_DGRAM)
        close(server);
}
