"""The `shell` blocks of docs/serving.md, from a shop's export to an A/B result."""

import json
import re
import shlex
import time
from collections import defaultdict
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow
GUIDE = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")


def write_export(directory, customer_count):
    """An export with more customers has all the orders of one with fewer."""
    product_rng, time_rng = np.random.default_rng(0).spawn(2)
    customer = 1000 + np.repeat(np.arange(customer_count), 12)
    product = customer % 3 * 15 + product_rng.integers(15, size=len(customer))
    seconds = time_rng.integers(90 * 86_400, size=len(customer))
    orders = {"customer_id": customer, "product_id": [f"A-{number}" for number in product]}
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(seconds, "s")
    pd.DataFrame(orders | {"ordered_at": times}).to_csv(directory / "orders.csv", index=False)
    rows = [f"A-{n},Teapot {n},Kitchen,{n}.50,{'true' if n % 4 else 'false'}\n" for n in range(45)]
    (directory / "products.csv").write_text(
        "product_id,title,category,price,in_stock\n" + "".join(rows)
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the server never loaded the change"
        time.sleep(0.2)


def list_methods(client):
    replies = (client.get(f"/recommend?user={1000 + n}").json() for n in range(20))
    return {reply["method"] for reply in replies}


@pytest.fixture(scope="module")
def outputs(create_shell, start_server, tmp_path_factory):
    """The output of each command of the guide, by route or by command."""
    directory = tmp_path_factory.mktemp("exports")
    shell = create_shell()
    write_export(directory, 50)
    outputs = defaultdict(list)
    client = None

    def send_request(url, *arguments):
        path = url.removeprefix("http://127.0.0.1:8000")
        if arguments:
            request_id = outputs["/recommend"][-1]["request_id"] or ""
            body = json.loads(arguments[1].replace("REQUEST_ID", request_id))
            response = client.post(path, json=body)
        else:
            response = client.get(path)
        outputs[response.url.path].append(response.raise_for_status().json())

    with ExitStack() as servers, chdir(directory):
        for language, block in re.findall(r"^```(shell|toml)\n(.*?)^```", GUIDE, re.M | re.S):
            if language == "toml":
                with (shell.home / "tastemap.toml").open("a") as file:
                    file.write("\n" + block.partition("\n\n")[2])
                wait_until(lambda client=client: list_methods(client) == {"atlas", "trending"})
                list_methods(
                    client
                )  # the experiment may have started partway through the last call
                continue
            for program, first, *arguments in map(shlex.split, block.splitlines()):
                if program == "curl":
                    send_request(first, *arguments)
                elif first == "serve":
                    servers.close()
                    client = servers.enter_context(start_server(shell, *arguments))
                elif first == "run" and client:
                    write_export(directory, 51)
                    shell(first, *arguments)
                    wait_until(lambda c=client: c.get("/recommend?user=1050").json()["known_user"])
                elif first == "sql":
                    outputs[first] = shell.sql(*arguments)
                else:
                    if first == "inbox":
                        servers.close()  # which writes the last impressions
                    shell(first, *arguments)
    outputs["report"] = (shell.home / "report.html").read_text("utf-8")
    return outputs


def get_product_numbers(reply):
    return [int(item["item_id"].removeprefix("A-")) for item in reply["items"]]


def test_the_lists_obey_the_rules(outputs):
    assert outputs["/health"][0]["status"] == "ok"
    for reply in outputs["/recommend"] + outputs["/similar"]:
        assert get_product_numbers(reply)
        assert all(number % 4 for number in get_product_numbers(reply))
    assert max(get_product_numbers(outputs["/recommend"][2])) < 30


def test_the_documented_reply_has_the_real_fields(outputs):
    (documented,) = map(json.loads, re.findall(r"^```json\n(.*?)^```", GUIDE, re.M | re.S))
    reply = outputs["/recommend"][0]
    assert (list(documented), list(documented["items"][0])) == (
        list(reply),
        list(reply["items"][0]),
    )


def test_the_experiment_has_results(outputs):
    assert [reply["accepted"] for reply in outputs["/events"]] == [1, 1]
    assert [row["arm"] for row in outputs["sql"]] == ["trending", "atlas"]
    assert sum(row["users"] for row in outputs["sql"]) == 21
    assert sum(row["click_rate"] > 0 for row in outputs["sql"]) == 1
    assert "each arm needs at least 100 users" in outputs["report"]
