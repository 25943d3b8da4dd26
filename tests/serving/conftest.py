import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx2
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from tastemap.ratings.synthetic import generate
from tastemap.serving.access import AccessPolicy
from tastemap.serving.server import create_app

FILMS = generate(n_users=60, n_items=80, n_ratings=1500, seed=1)
MARKUP = '<img src=x onerror="window.ran=1"> & <b>Sons</b>'


class Shop:
    """Ratings, an items file with stock, and a home that has studied them."""

    markup = MARKUP

    def __init__(self, directory, shell):
        self.directory = directory
        self.shell = shell
        self.ratings = FILMS.to_frame()
        self.user = FILMS.users.ids[FILMS.user_counts.argmin()]
        items = FILMS.catalogue.to_frame().set_index("item_id")
        self.items = items.assign(genres=items["genres"].str.join("|"), in_stock=True)
        self.items.loc["5", "title"] = MARKUP
        self.items["price"] = range(len(items))
        self.ratings.to_csv(directory / "ratings.csv", index=False)
        self.write_stock(sold_out=["1", "2"])

    def write_stock(self, sold_out):
        self.items["in_stock"] = ~self.items.index.isin(sold_out)
        self.items.to_csv(self.directory / "items.csv")

    def run_study(self, *arguments):
        options = "--methods", "ease", "--folds", 1, "--genres", "none"
        self.shell("run", self.directory, "--name", "shop", *options, *arguments)
        return self

    def add_user(self, user):
        """Ingest a new user's ratings through the inbox."""
        path = self.shell.home / "inbox" / "shop" / f"{user}.csv"
        path.write_text(f"user_id,item_id,rating\n{user},3,5\n{user},4,5\n")
        os.utime(path, (0, 0))
        self.shell("inbox")


@pytest.fixture(scope="session")
def start_server():
    """Starts `tastemap serve` on a free port, as a process of its own, and gives a client."""

    @contextmanager
    def start_process_and_client(shell, *arguments, stderr=None, **variables):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": stderr,
            "text": True,
            "env": os.environ | variables,
        }
        with shell.start_process("serve", *arguments, "--port", 0, **options) as process:
            try:
                (address,) = re.findall(r"http://\S+", process.stdout.readline())
                with httpx2.Client(base_url=address, timeout=120, trust_env=False) as client:
                    client.process = process
                    yield client
            finally:
                process.terminate()

    return start_process_and_client


@pytest.fixture(scope="session")
def create_client():
    """Makes a client of the application in this process."""
    return lambda models: TestClient(create_app(models, AccessPolicy()), "http://localhost")


@pytest.fixture(scope="session")
def create_shop(tmp_path_factory, create_shell):
    return lambda: Shop(tmp_path_factory.mktemp("shop"), create_shell())


@pytest.fixture(scope="session")
def shop(create_shop):
    """Shared between tests: treat it as read-only."""
    return create_shop().run_study("--where", "in_stock=true")


@pytest.fixture(scope="session")
def client(shop, start_server):
    with start_server(shop.shell) as client:
        yield client


@pytest.fixture(scope="session")
def purchase_home(create_shell, without_report):
    """A home with a log of orders, served by ease. Copy it before changing it."""
    shell = create_shell()
    rng = np.random.default_rng(0)
    orders = {
        "user_id": [f"user-{index}" for index in rng.integers(40, size=400)],
        "item_id": [f"item-{index}" for index in rng.integers(30, size=400)],
        "ordered_at": pd.to_datetime(1.7e9 + rng.integers(9e6, size=400), unit="s"),
    }
    pd.DataFrame(orders).to_csv(shell.home / "orders.csv", index=False)
    (shell.home / "tastemap.toml").write_text(
        "[datasets.shop]\nsource = 'orders.csv'\nmethods = 'popular'\nrecommend_with = 'ease'\n"
        "folds = 1\nbacktest_windows = 0\n"
    )
    with without_report():
        shell("run")
    shutil.rmtree(shell.home / "dagster")
    return shell.home
