/* Hangs inside OpenBLAS and ZeroMQ, declared here so that their headers are not needed. */
#include "scenario.h"

void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int,
                 double, double *, int);
void openblas_set_num_threads(int);
void *zmq_ctx_new(void), *zmq_socket(void *, int);
int zmq_connect(void *, const char *), zmq_send(void *, const void *, size_t, int);
int zmq_close(void *), zmq_ctx_term(void *);
enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, ZMQ_PUSH = 8, SIZE = 256 };

NAMED static void multiply(void) {
    static double a[SIZE * SIZE], product[SIZE * SIZE];
    openblas_set_num_threads(2);
    cblas_dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, SIZE, SIZE, SIZE, 1, a, SIZE, a, SIZE, 0,
                product, SIZE);
}

/* _Fork runs no fork handlers, as with a BLAS that has none. */
SCENARIO(blas_over_fork) {
    multiply();
    if (!_Fork()) ready(), multiply(), _exit(0);
    wait(NULL);
}

SCENARIO(blas_after_fork) {
    multiply();
    if (fork()) wait(NULL);
    ready();
    for (;;) multiply(), usleep(20000);
}

SCENARIO(blas_idle) {
    multiply();
    ready();
    getchar();
}

NAMED static void shut_down_messaging(void *context) {
    ready();
    zmq_ctx_term(context);
}

SCENARIO(zmq_unsent) {
    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_PUSH);
    zmq_connect(socket, "ipc://nobody-listens");
    zmq_send(socket, "bye", 3, 0);
    zmq_close(socket);
    shut_down_messaging(context);
}

SCENARIO(zmq_unclosed) {
    void *context = zmq_ctx_new();
    zmq_socket(context, ZMQ_PUSH);
    shut_down_messaging(context);
}
