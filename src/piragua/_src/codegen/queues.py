"""The memory that the threads of the pool share: where each of its numbers lies."""

# The shared state is rows of int64, two cache lines each: the job, two counters, then the queues.
ROW = 16
KERNEL, ARGUMENTS, UNITS, THREADS, CHUNKS, WAIT, WAKE, YIELD, CORES = range(9)
UNFINISHED, BUSY, RUNNING, QUEUES = ROW, 2 * ROW, 2 * ROW + 1, 3 * ROW
LEFT, ASLEEP, LOCK, SCRATCH, NUMBER = range(5)
