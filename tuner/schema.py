"""Atomic creation of an SQLite study database, and repair of one whose creation was interrupted."""

from pathlib import Path

import optuna
import sqlalchemy

from tuner.errors import TunerError

RESTORE_UNIQUE_INDEX = (
    "UPDATE studies SET study_name = study_name || ' (copy ' || study_id || ')' "
    "WHERE study_id NOT IN (SELECT MIN(study_id) FROM studies GROUP BY study_name)",
    "CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name)",
)


def prepare_sqlite_file(engine: sqlalchemy.Engine) -> None:
    """Create or validate the engine's file. The caller must hold the database lock."""
    path = Path(str(engine.url.database)).resolve()
    if path.exists() and path.stat().st_size:
        _validate_schema(engine, path)
    else:
        _create_schema(engine.url, path)


def _create_schema(url: sqlalchemy.URL, path: Path) -> None:
    # SQLite commits each table and index separately, so the schema is built in another file.
    temporary_path = path.with_name(f".{path.name}.new")
    temporary_path.unlink(missing_ok=True)
    temporary_path.with_name(f"{temporary_path.name}-journal").unlink(missing_ok=True)
    optuna.storages.RDBStorage(url.set(database=str(temporary_path)).render_as_string()).engine.dispose()
    temporary_path.replace(path)


def _validate_schema(engine: sqlalchemy.Engine, path: Path) -> None:
    with engine.begin() as connection:
        inspector = sqlalchemy.inspect(connection)
        tables = inspector.get_table_names()
        if not tables:
            return
        if "studies" not in tables or all(
            column["name"] != "study_name" for column in inspector.get_columns("studies")
        ):
            raise TunerError(
                f"{path} is not an Optuna database: it has no table 'studies' with a column 'study_name'. "
                "Use another `storage`"
            )
        if not any(index["unique"] for index in inspector.get_indexes("studies")):
            for statement in RESTORE_UNIQUE_INDEX:
                connection.execute(sqlalchemy.text(statement))
