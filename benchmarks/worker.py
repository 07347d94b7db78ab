"""The child's side of `processes.Worker`. Requests and replies are pickles on standard streams."""

import os
import pickle
import sys
import time


def main() -> None:
    """Answer requests until the parent ends this process."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an engine prints goes to the log
    function = pickle.load(sys.stdin.buffer)()
    while True:
        arguments, repeats, allowed = pickle.load(sys.stdin.buffer)
        seconds: list[float] = []
        while not seconds or (len(seconds) < repeats and sum(seconds) < allowed):
            start = time.perf_counter()
            result = function(*arguments)
            seconds.append(time.perf_counter() - start)
        pickle.dump((result, seconds), replies)
        replies.flush()


if __name__ == "__main__":
    main()
