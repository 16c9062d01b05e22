"""The database that holds the studies, and the lock that serializes workers' access to it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import sqlalchemy
from filelock import FileLock

from tuner.errors import TunerError
from tuner.schema import prepare_sqlite_file

DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)
CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
BUSY_TIMEOUT_SECONDS = 120
CONNECT_TIMEOUT_SECONDS = 10
ADVISORY_LOCK_ID = 0x6D696C6C


def build_sqlite_url(path: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()


def redact_password(url: str) -> str:
    """Return the URL in a form that may be printed or stored."""
    parsed_url = _parse_url(url)
    secret_keys = [key for key in parsed_url.query if "password" in key]
    return parsed_url.difference_update_query(secret_keys).render_as_string(hide_password=True)


def _parse_url(url: str) -> sqlalchemy.URL:
    with suppress(sqlalchemy.exc.ArgumentError, ValueError):
        parsed_url = sqlalchemy.make_url(url)
        backend = parsed_url.get_backend_name()
        # An unescaped @ in the password would move the rest of it into the host, which errors print.
        if backend == "postgresql" and "@" not in (parsed_url.host or ""):
            return parsed_url
        if backend == "sqlite" and parsed_url.database not in (None, "", ":memory:"):
            return parsed_url
    # The value is not repeated, since it may contain a password.
    raise TunerError(
        "`storage` must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME, with @ in a password as %40"
    )


class Database:
    """An Optuna storage on SQLite or PostgreSQL."""

    def __init__(self, url: str) -> None:
        self._url = _parse_url(url)
        self._redacted_url = redact_password(url)
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        timeout = {"timeout": BUSY_TIMEOUT_SECONDS} if self._is_sqlite else {"connect_timeout": CONNECT_TIMEOUT_SECONDS}
        engine_options = {"connect_args": timeout, "pool_pre_ping": not self._is_sqlite}
        try:
            self._engine = sqlalchemy.create_engine(self._url, **engine_options)
        except ImportError:
            raise TunerError("a PostgreSQL `storage` needs the cluster extra: pip install '.[cluster]'") from None
        # Processes that create the schema concurrently collide.
        with self.translate_errors(), self.lock():
            if self._is_sqlite:
                prepare_sqlite_file(self._engine)
            self.storage = optuna.storages.get_storage(optuna.storages.RDBStorage(url, engine_options))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold an exclusive lock, which is released if the process dies."""
        if self._is_sqlite:
            with FileLock(f"{self._url.database}.lock"):
                yield
        else:
            with self._engine.begin() as connection:
                connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_xact_lock(ADVISORY_LOCK_ID)))
                yield

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise a database error as a one-line `TunerError` with a remedy."""
        try:
            yield
        except DATABASE_ERRORS as error:
            wrapper = error.__cause__ if isinstance(error, optuna.exceptions.StorageInternalError) else error
            cause = getattr(wrapper, "orig", wrapper)
            reason = str(cause).strip().splitlines()[0]
            if getattr(cause, "sqlite_errorcode", None) in CORRUPTION_CODES:
                remedy = "Restore the file from a backup, or move it away to run its trials again"
            else:
                remedy = "Fix that, and run the command again to resume"
            raise TunerError(f"cannot use the database {self._redacted_url}: {reason}. {remedy}") from None
