/* Prints what the system's headers say of the offsets that futextrace relies on. */
#define _GNU_SOURCE
#include <linux/tcp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>

#define SHOW(table, name, type, field) printf(table " " #name " %zu\n", offsetof(type, field))
#define MUTEX(name) SHOW("mutex", name, pthread_mutex_t, __data.__##name)
#define RWLOCK(name) SHOW("rwlock", name, pthread_rwlock_t, __data.__##name)
#define CONDVAR(name) SHOW("condvar", name, pthread_cond_t, __data.__##name)
#define TCP(name) SHOW("tcp", name, struct tcp_info, tcpi_##name)

int main(void) {
    MUTEX(lock), MUTEX(count), MUTEX(owner), MUTEX(nusers), MUTEX(kind);
    RWLOCK(readers), RWLOCK(wrphase_futex), RWLOCK(writers_futex), RWLOCK(cur_writer);
    CONDVAR(g1_start), CONDVAR(g_size), CONDVAR(wrefs), CONDVAR(g_signals);
    SHOW("file", lock, FILE, _lock);
    TCP(retransmits), TCP(probes), TCP(snd_mss), TCP(last_data_sent), TCP(last_data_recv);
    TCP(bytes_acked), TCP(bytes_received), TCP(notsent_bytes), TCP(bytes_sent), TCP(bytes_retrans);
    TCP(snd_wnd);
    return 0;
}
