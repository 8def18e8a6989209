"""MySQL 8.0: a loaded source, and its native replica."""

import getpass
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import cache, install
from .data import Data
from .system import SERVERS, Command, Daemon, Failure, at_once, free_port, run, stopping

BIN = SERVERS / "mysql-8.0/bin"
_MYSQLD: Command = [
    BIN / "mysqld",
    "--no-defaults",
    f"--user={getpass.getuser()}",
    # pt-table-checksum cannot log in otherwise.
    "--default-authentication-plugin=mysql_native_password",
]
_OPTIONS = [
    "--bind-address=127.0.0.1",
    "--mysqlx=OFF",
    # Some tools use TLS where it is offered, and some do not.
    "--tls-version=",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--relay-log=relay",
    "--skip-replica-start",
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=O_DIRECT",
    "--innodb-buffer-pool-load-at-startup=OFF",
    "--innodb-buffer-pool-dump-at-shutdown=OFF",
    "--table-open-cache=64000",
    "--table-definition-cache=4000",
    "--innodb-open-files=4000",
]


class MySql:
    def __init__(self, directory: Path, work: Path, megabytes: int, *options: str) -> None:
        self.port = free_port()
        self.socket = work / f"{self.port}.sock"
        self.url = f"mysql://bench:bench@127.0.0.1:{self.port}"
        self.client: Command = [BIN / "mysql", "--no-defaults", "-h127.0.0.1", f"-P{self.port}", "-uroot", "-N"]
        place = [f"--datadir={directory}", f"--socket={self.socket}", f"--port={self.port}"]
        identity = [f"--server-id={self.port}", "--report-host=127.0.0.1", f"--report-port={self.port}"]
        # It holds the server's UUID, which a copy must not share.
        (directory / "auto.cnf").unlink(missing_ok=True)
        self.daemon = Daemon(
            [*_MYSQLD, *_OPTIONS, *place, *identity, f"--innodb-buffer-pool-size={megabytes}M", *options],
            work / f"{self.port}.log",
        )

    def sql(self, statements: str) -> str:
        return run(self.client, statements)

    def wait_for_start(self) -> None:
        self.daemon.wait_until(lambda: self.sql("SELECT 1"), "MySQL to start")

    def reset(self) -> None:
        """Forgets what earlier runs left."""
        self.wait_for_start()
        self.sql("""DROP DATABASE IF EXISTS __tencentdb__; DROP DATABASE IF EXISTS percona;
            RESET REPLICA ALL; RESET MASTER""")

    def follow(self, source: "MySql") -> None:
        self.sql(f"""CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {source.port},
            SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1; START REPLICA""")
        self.daemon.wait_until(lambda: str(self.port) in source.sql("SHOW REPLICAS"), "the replica to connect")

    def catch_up(self, source: "MySql") -> None:
        gtids = source.sql("SELECT @@gtid_executed")
        if self.sql(f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{gtids}', 300)") != "0":
            raise Failure(f"the replica is stuck:\n{self.daemon.log.read_text()[-2000:]}")


@contextmanager
def alone(data: Data, work: Path, writable: bool = False) -> Iterator[MySql]:
    with _directories(data, work, writable) as (directory, _):
        server = MySql(directory, work, data.megabytes)
        with stopping(server.daemon):
            server.reset()
            yield server


@contextmanager
def pair(data: Data, work: Path, writable: bool = False, replicas: int = 1) -> Iterator[list[MySql]]:
    """The source comes first."""
    with _directories(data, work, writable) as directories:
        more = [shutil.copytree(directories[1], work / f"replica-{at}") for at in range(1, replicas)]
        servers = [MySql(directory, work, data.megabytes) for directory in [*directories, *more]]
        with stopping(*(server.daemon for server in reversed(servers))):
            at_once(MySql.reset, servers)
            for replica in servers[1:]:
                replica.follow(servers[0])
            yield servers


@contextmanager
def _directories(data: Data, work: Path, writable: bool) -> Iterator[list[Path]]:
    install.server("mysql-8.0")
    statements = _statements(data)
    name = f"mysql-{data.name}-{data.total_rows}"
    with cache.directories(name, statements, lambda to: _load(to, statements), work if writable else None) as found:
        yield found


def _load(directory: Path, statements: str) -> None:
    run([*_MYSQLD, "--initialize-insecure", f"--datadir={directory}"])
    with tempfile.TemporaryDirectory() as work:
        server = MySql(directory, Path(work), 1024, "--skip-log-bin", "--innodb-doublewrite=OFF")
        with stopping(server.daemon):
            server.wait_for_start()
            server.sql(statements)


def _statements(data: Data) -> str:
    columns = ", ".join(f"{column.name} {column.type}" for column in data.columns)
    key = f", PRIMARY KEY ({', '.join(column.name for column in data.key)})" if data.key else ""
    values = ", ".join(column.value for column in data.columns)
    batch = min(data.rows, 100_000)
    lines = [
        "ALTER INSTANCE DISABLE INNODB REDO_LOG",
        "CREATE USER bench IDENTIFIED BY 'bench'; GRANT ALL ON *.* TO bench; CREATE DATABASE bench; USE bench",
        f"SET @rows = {data.rows}, cte_max_recursion_depth = {batch}",
        "CREATE TEMPORARY TABLE numbers (i BIGINT PRIMARY KEY) WITH RECURSIVE s (i) AS"
        f" (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {batch}) SELECT i FROM s",
    ]
    for table in data.table_names:
        lines.append(f"CREATE TABLE {table} ({columns}{key})")
        lines += (
            f"INSERT INTO {table} SELECT {values} FROM (SELECT i + {done} n FROM numbers) s WHERE n <= @rows"
            for done in range(0, data.rows, batch)
        )
        lines.append(f"ANALYZE TABLE {table}")
    return ";\n".join([*lines, "ALTER INSTANCE ENABLE INNODB REDO_LOG"])
