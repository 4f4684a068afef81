// Preloaded into PostgreSQL, this sets its wall clock ahead by CLOCK_SHIFT_SECONDS.
//
// libfaketime cannot do it: it stops faking during select(), from whose signal handlers PostgreSQL forks its workers.

#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static long shift_seconds;

__attribute__((constructor)) static void read_shift(void) {
    const char *text = getenv("CLOCK_SHIFT_SECONDS");
    shift_seconds = text ? atol(text) : 0;
}

int gettimeofday(struct timeval *restrict result, void *restrict zone) {
    (void)zone;
    struct timespec now;
    if (clock_gettime(CLOCK_REALTIME, &now) != 0) return -1;
    result->tv_sec = now.tv_sec + shift_seconds;
    result->tv_usec = now.tv_nsec / 1000;
    return 0;
}
