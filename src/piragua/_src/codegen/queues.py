"""The memory that the threads of the pool share: where each of its numbers lies.

It is rows of int64, two cache lines each. Numbers that different threads write have different rows.
"""

ROW = 16

# The pool: what seldom changes, what the callers change, and then a row for each worker.
WAIT, WAKE, YIELD, CLOCK, GET_CPU, CORES, STARTED, JOBS, JOB_WORDS, JOB_COUNT = range(10)
RUNNING, TAKEN = ROW, ROW + 1  # the number of plans that are running; a bit for each job in use
MADE_WAY = ROW + 2  # when a thread last yielded to one that it woke
WORKERS = 2 * ROW
MAX_JOBS = 62

# A worker: the address of the queue that it serves, and what it needs to sleep and to work.
ASSIGNED, ASLEEP, LOCK, SCRATCH, POOL = range(5)

# A job, which a plan holds while it runs: its present launch, a counter, and then the queues.
KERNEL, ARGUMENTS, UNITS, THREADS, CHUNKS, BIT, CALLER_CPU = range(7)
UNFINISHED, QUEUES = ROW, 2 * ROW

# A queue: the chunks that are left, the worker that they are meant for, and its place in the job.
LEFT, OWNER, NUMBER = range(3)
