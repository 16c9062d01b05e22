import sqlite3
import subprocess
import sys
from contextlib import closing

import optuna
import pytest

from tests.tuner import toy
from tuner.errors import TunerError
from tuner.storage import Database

# Child N exits after statement N, as under SIGKILL. Forking avoids importing Optuna each time.
KILL_AT_EACH_STATEMENT = """
import itertools, os, sys, sqlalchemy
from tuner.storage import Database

for fatal_index in itertools.count():
    if not os.fork():
        counter = itertools.count()
        def exit_at_fatal_index(connection, cursor, statement, *_):
            if not statement.lstrip().startswith(("PRAGMA", "SELECT")) and next(counter) == fatal_index:
                os._exit(9)
        sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", exit_at_fatal_index)
        Database(f"sqlite:///{sys.argv[1]}/{fatal_index}.db")
        os._exit(0)
    if os.wait()[1] == 0:
        break
print(fatal_index)
"""


def read_schema(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.skipif(sys.platform == "win32", reason="requires fork")
def test_kill_at_any_statement_of_schema_creation_leaves_a_usable_database(tmp_path):
    statement_count = int(subprocess.check_output([sys.executable, "-c", KILL_AT_EACH_STATEMENT, tmp_path]))
    assert statement_count > 12
    for index in range(statement_count):
        assert len(toy.run_trials(f"sqlite:///{tmp_path}/{index}.db", 1)) == 1
        assert read_schema(tmp_path / f"{index}.db") == read_schema(tmp_path / f"{statement_count}.db")


def test_missing_unique_index_is_restored_without_losing_a_study(tmp_path, url):
    toy.run_trials(url, 2)
    execute_script(
        tmp_path / "a.db",
        "DROP INDEX ix_studies_study_name; INSERT INTO studies VALUES (7, 'toy');"
        "INSERT INTO study_directions VALUES (7, 'MAXIMIZE', 7, 0)",
    )
    assert len(toy.run_trials(url, 3)) == 3
    assert optuna.get_all_study_names(url) == ["toy", "toy (copy 7)"]


def test_foreign_database_is_rejected_and_not_modified(tmp_path, url):
    execute_script(tmp_path / "a.db", "CREATE TABLE studies (patient TEXT)")
    expected = (tmp_path / "a.db").read_bytes()
    with pytest.raises(TunerError, match="is not an Optuna database"):
        Database(url)
    assert (tmp_path / "a.db").read_bytes() == expected
