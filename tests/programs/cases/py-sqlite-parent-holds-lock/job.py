"""The parent leaves a SQLite write transaction open, and waits for a child that must write."""

import multiprocessing
import sqlite3
from pathlib import Path


def record_trial():
    database = sqlite3.connect("results.db", timeout=3600)
    Path("ready").touch()
    database.execute("insert into trials values ('finished')")
    database.commit()


def run_study():
    database = sqlite3.connect("results.db")
    database.execute("create table trials (state)")
    database.execute("insert into trials values ('started')")
    trial = multiprocessing.get_context("spawn").Process(target=record_trial)
    trial.start()
    trial.join()
    database.commit()


if __name__ == "__main__":
    run_study()
