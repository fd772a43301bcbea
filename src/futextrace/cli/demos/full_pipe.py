"""A parent waits for its child to end before reading the child's output."""

import subprocess
import sys


def print_results() -> None:
    for number in range(1_000_000):
        print(number)


def collect_results() -> bytes:
    child = subprocess.Popen([sys.executable, "-I", __file__, "child"], stdout=subprocess.PIPE)
    child.wait()
    return child.communicate()[0]


if __name__ == "__main__":
    if sys.argv[1:]:
        print_results()
    else:
        collect_results()
