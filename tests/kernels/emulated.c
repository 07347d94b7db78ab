/* Runs kernels for test_neon.py, in memory that is shared with it through the file argv[1].
 * The build defines BASE and SIZE, and kernels.h lists the kernels. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

typedef long Kernel(long table, long start, long stop, long scratch);
#include "kernels.h"

int main(int argc, char **argv) {
    int flags = MAP_SHARED | MAP_FIXED;
    if (mmap((void *)BASE, SIZE, PROT_NONE, flags, open(argv[1], O_RDWR), 0) == MAP_FAILED) {
        perror("mmap");
        return 1;
    }
    long address, size, number, table, start, stop, scratch;
    for (;;) {
        if (scanf(" open %ld %ld", &address, &size) == 2) {
            mprotect((void *)address, size, PROT_READ | PROT_WRITE);
        } else if (scanf(" call %ld %ld %ld %ld %ld", &number, &table, &start, &stop, &scratch) == 5) {
            kernels[number](table, start, stop, scratch);
            puts("done");
            fflush(stdout);
        } else if (scanf(" where %ld", &number) == 1) {
            printf("%ld\n", (long)kernels[number]);
            fflush(stdout);
        } else {
            return 0;
        }
    }
}
