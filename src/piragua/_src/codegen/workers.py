"""Generates the code of the thread pool.

A kernel is `kernel(arguments, start, stop, scratch)`, and does the units of work in that range. A
running plan holds a *job*, and the jobs divide the workers among them. For a launch, the caller
cuts the range into chunks and deals a few to each queue of its job. A thread takes its own first,
so that it meets the data it wrote last. A worker then tries a few other queues, and the caller all
of them. So nothing waits for a thread that is asleep, has lost its core or was called to another
job. Results never depend on who does a chunk.
"""

from __future__ import annotations

from piragua._src.codegen import queues
from piragua._src.codegen.flow import branches, call_address, leave, loop, pause, when, while_
from piragua._src.codegen.language import Expr, Index, clamp, intrinsic, maximum, minimum, where
from piragua._src.codegen.memory import Local, Pointer, on_stack
from piragua._src.codegen.queues import (
    ARGUMENTS,
    ASLEEP,
    ASSIGNED,
    BIT,
    CALLER_CPU,
    CHUNKS,
    KERNEL,
    LEFT,
    LOCK,
    MADE_WAY,
    NUMBER,
    OWNER,
    QUEUES,
    ROW,
    RUNNING,
    TAKEN,
    THREADS,
    UNFINISHED,
    UNITS,
)
from piragua._src.core.dtypes import float64, int32, int64

# In nanoseconds. An idle worker first spins, then offers its core to other processes, and at last
# sleeps. Half a millisecond bridges the Python between two calls.
_WORKER_YIELDS_AFTER, _WORKER_SLEEPS_AFTER = 10_000, 500_000
# A caller that yields may lose a whole time slice, so it first gives the last chunks time to end.
_CALLER_YIELDS_AFTER, _MAKES_WAY_EVERY = 100_000, 10_000_000
_PAUSES_A_READING = 32  # of the clock
_TIME_UTC = 1  # the one base that every `timespec_get` knows

_CYCLES_A_THREAD = 5_000  # below this, handing work over costs more than it saves
_CYCLES_A_QUEUE = 200  # for the caller to fill one and look at it again: two lines change cores
_CYCLES_A_CHUNK, _MAX_CHUNKS = 40_000, 8
_FAN_OUT = 8  # each thread wakes so many others, as a wake is a system call


def now(pool: Pointer) -> Expr:
    """Return the time of day in nanoseconds."""
    time = on_stack(int64, 2)
    call_address(pool[queues.CLOCK], time.address, _TIME_UTC)
    nanoseconds = Pointer.at((time + 1).address, int32).load()  # a `long`, of either width
    return time[0] * 10**9 + nanoseconds.astype(int64)


def _own_cpu(pool: Pointer) -> Expr:
    """Return the number of the CPU that runs this thread, or -1 where the system does not tell."""
    cpu = Local(-1)
    with when(pool[queues.GET_CPU] != 0):
        cpu.value = call_address(pool[queues.GET_CPU]).astype(int32).astype(int64)
    return cpu.value


class _Stopwatch:
    """Times a wait. Counting pauses would not do: one takes from 1 to 150 cycles, by processor."""

    def __init__(self, pool: Pointer) -> None:
        self._pool, self._pauses, self._start = pool, Local(0), Local(0)
        self.waited = Local(0)  # nanoseconds

    def reset(self) -> None:
        self._pauses.value = self.waited.value = 0

    def idle(self, yields_after: int) -> None:
        """Generate one step of the wait. A short wait never reads the clock."""
        pause()
        self._pauses.value += 1
        with when(self._pauses.value % _PAUSES_A_READING == 0):
            time = now(self._pool)
            is_first = self._pauses.value == _PAUSES_A_READING
            self._start.value = where(is_first, time, self._start.value)
            self.waited.value = abs(time - self._start.value)  # the clock may be set back
            with when(self.waited.value > yields_after):
                call_address(self._pool[queues.YIELD])


def useful_threads(units: Expr, cycles: Expr) -> Expr:
    """Return how many threads a launch can gain from."""
    # With T threads it takes cycles / T + T * _CYCLES_A_QUEUE, which is least at this T.
    balanced = intrinsic("sqrt", maximum(cycles // _CYCLES_A_QUEUE, 0).astype(float64))
    return minimum(minimum(units, cycles // _CYCLES_A_THREAD), balanced.astype(int64))


def chunks_a_thread(cycles: Expr, threads: Expr) -> Expr:
    """Return into how many chunks each thread's share is cut, so that others can take some."""
    return clamp(cycles // (threads * _CYCLES_A_CHUNK), 1, where(threads > 1, _MAX_CHUNKS, 1))


def _take_chunks(job: Pointer, number: Index, scratch: Index) -> None:
    """Do the chunks that are left at one queue. The launch is read only while one is held."""
    left, done = job + (QUEUES + LEFT) + number * ROW, Local(0)
    with while_(lambda: left.acquire() > 0):
        claimed = left.atomic("add", -1)
        with when(claimed > 0):
            chunk = (number + 1) * job[CHUNKS] - claimed
            total = job[THREADS] * job[CHUNKS]
            start, stop = (job[UNITS] * edge // total for edge in (chunk, chunk + 1))
            with when(start < stop):
                call_address(job[KERNEL], job[ARGUMENTS], start, stop, scratch)
            done.value += 1
    with when(done.value > 0):
        (job + UNFINISHED).atomic("add", -done.value)


def _make_way(pool: Pointer) -> None:
    """Let a worker that woke on this CPU find that out. Seldom, as it may cost a time slice."""
    time = now(pool)
    with when(abs(time - (pool + MADE_WAY).acquire()) > _MAKES_WAY_EVERY):
        (pool + MADE_WAY).release(time)
        call_address(pool[queues.YIELD])


def _wake_children(pool: Pointer, first_worker: Pointer, number: Index, threads: Expr) -> None:
    """Wake those below queue `number` in a tree. `first_worker` serves queue 1."""
    first = number * _FAN_OUT + 1
    for child in loop(first, minimum(first + _FAN_OUT, threads)):
        row = first_worker + (child - 1) * ROW
        with when((row + ASLEEP).acquire() == 1), when((row + ASLEEP).atomic("xchg", 0) == 1):
            call_address(pool[queues.WAKE], row[LOCK])
            _make_way(pool)


def _assigned_queue(row: Pointer) -> Pointer:
    return Pointer.at((row + ASSIGNED).acquire(), int64)


def _has_work(row: Pointer, queue: Pointer) -> Expr:
    """Tell whether a worker's queue has chunks, and has not been given to another since."""
    return ((queue + LEFT).acquire() > 0) & ((queue + OWNER).acquire() == row.address)


def _job_of(queue: Pointer) -> Pointer:
    return queue + (-QUEUES - queue[NUMBER] * ROW)


def _is_on_callers_cpu(pool: Pointer, queue: Pointer) -> Expr:
    """Linux wakes a thread beside its waker if the other cores are busy just then.

    A worker that spun there would stay for milliseconds. One that sleeps is placed anew.
    """
    cpu = _own_cpu(pool)
    return (cpu >= 0) & (cpu == (_job_of(queue) + CALLER_CPU).acquire())


def _serve(pool: Pointer, row: Pointer, queue: Pointer) -> None:
    """Generate a worker's part in a launch: its own queue, and those 1, 2, 4, ... further on."""
    number, job = queue[NUMBER], _job_of(queue)
    threads = (job + THREADS).acquire()
    _wake_children(pool, row + (1 - number) * ROW, number, threads)
    distance = Local(0)
    with while_(lambda: distance.value < threads):
        _take_chunks(job, (number + distance.value) % threads, row[queues.SCRATCH])
        distance.value = maximum(2 * distance.value, 1)


def _sleep(pool: Pointer, row: Pointer) -> None:
    """Whoever takes back the mark of sleep releases the lock, unless that is the worker itself."""
    (row + ASLEEP).atomic("xchg", 1)
    is_needed = Local(0)
    with when(_has_work(row, _assigned_queue(row))):
        is_needed.value = (row + ASLEEP).atomic("xchg", 0)
    with when(is_needed.value == 0):
        call_address(pool[queues.WAIT], row[LOCK], 1)


def worker(address: Expr) -> None:
    """Generate the loop of the thread whose row is at `address`."""
    row = Pointer.at(address, int64)
    pool = Pointer.at(row[queues.POOL], int64)
    stopwatch = _Stopwatch(pool)
    with while_(lambda: True):
        queue = _assigned_queue(row)
        for has_work in branches(_has_work(row, queue)):
            if has_work:
                _serve(pool, row, queue)
                stopwatch.reset()
            else:
                stopwatch.idle(_WORKER_YIELDS_AFTER)
        has_waited = stopwatch.waited.value > _WORKER_SLEEPS_AFTER
        with when(has_waited | _is_on_callers_cpu(pool, queue)):
            _sleep(pool, row)
            stopwatch.reset()


def _own_workers(pool: Pointer, job: Pointer, most: Expr) -> tuple[Expr, Expr]:
    """Return the first and the count of a job's workers. Each running plan takes a core itself."""
    free_cores = maximum((pool + queues.CORES).acquire(), most) - (pool + RUNNING).acquire()
    workers = clamp(free_cores, 0, (pool + queues.STARTED).acquire())
    taken = (pool + TAKEN).acquire()
    jobs, rank = intrinsic("ctpop", taken), intrinsic("ctpop", taken & (job[BIT] - 1))
    first = workers * rank // jobs
    return first, workers * (rank + 1) // jobs - first


def _launch(pool: Pointer, job: Pointer, first: Expr, threads: Expr, scratch: Expr) -> None:
    """Deal the chunks of the launch that `job` describes, and return when all are done."""
    first_worker, chunks = pool + queues.WORKERS + first * ROW, job[CHUNKS]
    for step in loop(1, threads):
        last = threads - step  # so that a child has its work before its parent wakes it
        queue, row = job + QUEUES + last * ROW, first_worker + (last - 1) * ROW
        (queue + OWNER).release(row.address)
        (queue + LEFT).release(chunks)
        with when((row + ASSIGNED).acquire() != queue.address):  # a worker stays, as a rule
            (row + ASSIGNED).release(queue.address)
    (job + (QUEUES + LEFT)).release(chunks)
    _wake_children(pool, first_worker, 0, threads)
    for number in loop(0, threads):
        _take_chunks(job, number, scratch)
    stopwatch = _Stopwatch(pool)
    with while_(lambda: (job + UNFINISHED).acquire() > 0):
        stopwatch.idle(_CALLER_YIELDS_AFTER)


def share(
    pool_address: Expr,
    job_address: Expr,
    kernel: Expr,
    args: Expr,
    units: Expr,
    cycles: Expr,
    most: Expr,
    scratch: Expr,
) -> None:
    """Generate the call of a kernel on at most `most` threads. It returns when all are done."""
    pool, job = Pointer.at(pool_address, int64), Pointer.at(job_address, int64)
    with when((job_address != 0) & (cycles >= 2 * _CYCLES_A_THREAD)):
        first, workers = _own_workers(pool, job, most)
        threads = minimum(minimum(most, workers + 1), useful_threads(units, cycles))
        with when(threads > 1):
            chunks = chunks_a_thread(cycles, threads)
            job[KERNEL], job[ARGUMENTS], job[UNITS] = kernel, args, units
            job[CHUNKS], job[UNFINISHED] = chunks, threads * chunks
            (job + THREADS).release(threads)
            _launch(pool, job, first, threads, scratch)
            leave()
    with when(units > 0):
        call_address(kernel, args, 0, units, scratch)


def begin_run(pool_address: Expr, most: Expr) -> Expr:
    """Generate the start of a plan. Return the address of its job, or 0 if it is to run alone."""
    pool, found, number = Pointer.at(pool_address, int64), Local(0), Local(0)
    (pool + RUNNING).atomic("add", 1)
    with while_(lambda: (most > 1) & (found.value == 0) & (number.value < pool[queues.JOB_COUNT])):
        job = Pointer.at(pool[queues.JOBS], int64) + number.value * pool[queues.JOB_WORDS]
        was_taken = ((pool + TAKEN).atomic("or", job[BIT]) & job[BIT]) != 0
        found.value = where(was_taken, 0, job.address)
        number.value += 1
    with when(found.value != 0):
        (Pointer.at(found.value, int64) + CALLER_CPU).release(_own_cpu(pool))
    return found.value


def end_run(pool_address: Expr, job_address: Expr) -> None:
    """Generate the end of a plan, which gives back its job and its core."""
    pool = Pointer.at(pool_address, int64)
    with when(job_address != 0):
        (pool + TAKEN).atomic("and", ~Pointer.at(job_address, int64)[BIT])
    (pool + RUNNING).atomic("add", -1)
