/* Prints each good record of `mmpst serve --sink shm://NAME`, and every change of quality. The
 * service may start later, restart, or create its sink again. For Linux:
 *     cc -O2 -I mmpst/realtime docs/reader.c -o reader && ./reader NAME */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "mmpst_record.h"

int main(int argument_count, char **arguments) {
    if (argument_count != 2) {
        fprintf(stderr, "usage: %s NAME\n", arguments[0]);
        return 2;
    }
    static mmpst_reader reader;
    const struct timespec cycle = {0, 100000};
    int file = -1, quality = -1;
    uint64_t printed_counter = 0;
    for (;; nanosleep(&cycle, NULL)) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        /* A missing or empty sink leaves zeros, which read as stale. */
        mmpst_record bytes = {0};
        if (file >= 0 && pread(file, &bytes, sizeof bytes, 0) < 0) perror(arguments[1]);
        int previous_quality = quality;
        quality = mmpst_read(&reader, &bytes, now.tv_sec * 1000000000ull + now.tv_nsec);
        if (quality == MMPST_GOOD && reader.record.counter != printed_counter) {
            printed_counter = reader.record.counter;
            printf("good %llu %f\n", (unsigned long long)reader.record.frame_number,
                   reader.record.values[MMPST_R]);
        } else if (quality == MMPST_STALE) {
            if (quality != previous_quality) puts("stale");
            if (file >= 0) close(file);
            file = shm_open(arguments[1], O_RDONLY, 0);
        } else if (quality != previous_quality) {
            printf("quality %d\n", quality);
        }
        fflush(stdout);
    }
}
