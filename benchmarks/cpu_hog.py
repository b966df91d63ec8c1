"""Burns CPU on and off. Each burst is pinned, or the kernel would move it out of the way."""

import os
import random
import time

if __name__ == "__main__":
    cpus = sorted(os.sched_getaffinity(0))
    while True:
        os.sched_setaffinity(0, {random.choice(cpus)})
        end = time.monotonic() + random.uniform(0.05, 1)
        while time.monotonic() < end:
            pass
        time.sleep(random.uniform(0.05, 1))
