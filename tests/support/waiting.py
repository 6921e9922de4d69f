import time


def wait_until(condition, timeout=30, what=""):
    """Call `condition` until it returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
