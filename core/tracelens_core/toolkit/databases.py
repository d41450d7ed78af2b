"""Open an SQLite file that someone handed in. Nothing in it is trusted, and nothing in it or beside it is changed."""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

_BATCH_ROWS = 100_000
_MIN_ROWID = -(2**63)
_INTEGERS = msgspec.json.Decoder(list[int])


class Database:
    """Get one from `open_database`."""

    def __init__(self, connection: sqlite3.Connection, second: sqlite3.Connection, thread: ThreadPoolExecutor) -> None:
        self.execute = connection.execute
        self._second = second
        self._thread = thread
        self.tables = [
            name for (name,) in self.execute("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE %'")
        ]
        """Read no others: a view or a virtual table would run whatever code the file holds."""

    def batches(self, table: str, expressions: Sequence[str]) -> Iterator[list[str]]:
        """Many rows at a time, as a JSON array for each expression. That is far quicker than a tuple for each row."""
        arrays = ", ".join(f"json_group_array({expression})" for expression in expressions)
        following = f"SELECT rowid AS id FROM {table} WHERE rowid > :done ORDER BY rowid LIMIT {_BATCH_ROWS}"
        within = f"rowid > :done AND rowid <= (SELECT max(id) FROM ({following}))"
        query = f"SELECT max(rowid), count(*), {arrays} FROM {table} WHERE {within}"

        def fetch_after(row_id: int) -> Future[Any]:
            """SQLite works on it while Python decodes the batch before."""
            return self._thread.submit(lambda: self._second.execute(query, {"done": row_id}).fetchone())

        done = _MIN_ROWID
        fetching = fetch_after(done)
        while True:
            last, count, *columns = fetching.result()
            if not count:
                return
            if not isinstance(last, int) or last <= done:
                raise sqlite3.DatabaseError(f"the rows of {table} are out of order")
            done = last
            fetching = fetch_after(done)
            yield columns


def integers(array: str) -> NDArray[np.int64]:
    """Of a column from `Database.batches`. Raises `msgspec.DecodeError` if it holds anything else."""
    numbers = _INTEGERS.decode(array)
    return np.fromiter(numbers, np.int64, len(numbers))


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    with (
        _with_latest_changes(path) as whole,
        _connected(whole) as connection,
        _connected(whole) as second,
        ThreadPoolExecutor(1) as thread,
    ):
        yield Database(connection, second, thread)


def write_ahead_log(path: Path) -> Path | None:
    """The file beside a database that holds its latest changes, if there are any."""
    log = Path(f"{path.resolve()}-wal")
    return log if log.is_file() and log.stat().st_size else None


@contextmanager
def _with_latest_changes(path: Path) -> Iterator[Path]:
    """SQLite cannot read a log without writing beside it, so the log is merged into a private copy."""
    if not (log := write_ahead_log(path)):
        yield path
        return
    with TemporaryDirectory(prefix="tl-") as folder:
        copy = shutil.copyfile(path, Path(folder, "copy.sqlite"))
        shutil.copyfile(log, f"{copy}-wal")
        with closing(sqlite3.connect(copy)) as connection:
            connection.execute("PRAGMA wal_checkpoint")
        yield copy


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    """For reading, from any thread. Text that is not UTF-8 is repaired."""
    # `immutable` keeps SQLite from locking the file, and from making its journal beside it.
    address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA cell_size_check = ON")
        yield connection
