import time


def eventually(condition, within_s=60):
    deadline_s = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.1)
    return result
