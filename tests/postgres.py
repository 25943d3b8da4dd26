"""A real PostgreSQL server for tests. conftest.py exposes it as the `postgres` fixture."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import pytest
import sqlalchemy as sa

USER = "shop"
PASSWORD = "s3cret@/pw"


@dataclass(frozen=True)
class PostgresDatabase:
    socket_directory: str
    name: str = "postgres"
    password = PASSWORD

    @property
    def url(self):
        """The URL without the password."""
        return f"postgresql://{USER}@/{self.name}?host={self.socket_directory}"

    @property
    def url_with_password(self):
        return self.url.replace("@", f":{quote(PASSWORD, safe='')}@", 1)

    @property
    def engine(self):
        url = sa.make_url(self.url_with_password).set(drivername="postgresql+psycopg")
        return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def execute(self, statement):
        """Run and commit a statement, and return its rows, if it has any."""
        with self.engine.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.fetchall() if result.returns_rows else None

    def create_database(self):
        name = f"test_{uuid4().hex}"
        self.execute(f"create database {name}")
        return PostgresDatabase(self.socket_directory, name)


@contextmanager
def run_postgres_server():
    """Start a server that listens only on a private Unix socket."""
    candidates = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(candidates):
        pytest.skip("PostgreSQL is not installed")
    bin_directory = Path(next(filter(None, candidates))).resolve().parent
    os_user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.

    def run_program(program, *arguments):
        command = [bin_directory / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=directory, user=os_user, check=True, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if os_user:
            shutil.chown(directory, os_user)
        run_program("initdb", "-U", USER, "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "-N")
        run_program("pg_ctl", "start", "-l", "log", "-o", f"-F -k {directory} -c listen_addresses=")
        try:
            yield PostgresDatabase(directory)
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
