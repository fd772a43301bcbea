"""Two threads take two locks in opposite orders."""

import threading
import time

checking, savings = threading.Lock(), threading.Lock()


def deposit() -> None:
    while True:
        with checking:
            time.sleep(0.1)
            with savings:
                pass


def withdraw() -> None:
    while True:
        with savings:
            time.sleep(0.1)
            with checking:
                pass


if __name__ == "__main__":
    threading.Thread(target=deposit, name="teller").start()
    withdraw()
