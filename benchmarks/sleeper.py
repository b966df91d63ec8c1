"""A consumer that only sleeps."""

import time


def sleep(*batch: object) -> None:
    time.sleep(0.005)
