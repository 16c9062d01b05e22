import subprocess
import sys

import pytest
import sqlalchemy

from tests.tuner import toy
from tuner.errors import TunerError
from tuner.storage import Database, redact_password


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password=s3cret",
        "postgresql://me:a@s3cret@h/db",
    ],
)
def test_errors_do_not_contain_the_password(url):
    with pytest.raises(TunerError) as error:
        Database(url)
    assert "s3cret" not in str(error.value)


def test_redaction_removes_only_the_password():
    assert redact_password("postgresql://me:s3cret@host/db") == "postgresql://me:***@host/db"


def test_file_that_is_not_a_database_is_named_with_a_remedy_and_not_modified(tmp_path, url):
    (tmp_path / "a.db").write_text("my notes " * 100)
    with pytest.raises(TunerError, match=r"a\.db: file is not a database\. Restore the file from a backup"):
        Database(url)
    assert (tmp_path / "a.db").read_text() == "my notes " * 100


def test_full_disk_raises_and_preserves_finished_trials(url):
    expected = toy.summarize_trials(toy.run_trials(url, 5))

    def limit_file_size(connection, _):
        connection.execute("PRAGMA max_page_count = 1")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", limit_file_size)
    try:
        with pytest.raises(TunerError, match=r"disk is full.* to resume"):
            toy.run_trials(url, 200)
    finally:
        sqlalchemy.event.remove(sqlalchemy.pool.Pool, "connect", limit_file_size)
    assert toy.summarize_trials(toy.run_trials(url, 5))[:5] == expected


def test_search_is_silent_and_leaves_the_log_level_of_optuna_unchanged(url):
    script = (
        "import optuna; from tests.tuner import toy; "
        f"toy.run_trials({url!r}, 3); print(optuna.logging.get_verbosity() == optuna.logging.INFO)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT, text=True) == "True\n"
