import os
import shutil

import numpy as np
import pandas as pd
import pytest

import pc3d
from pc3d.io.tables import append_csv
from tests.helpers import HOSTILE, cones, write_las


@pytest.fixture(scope="session")
def shared_five_trees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private place")
    name = "plot&.laz" if os.name == "nt" else "<b>plot&.laz"  # Windows has no such names
    cloud = write_las(folder / name, cones()[0])
    return pc3d.segment(cloud, folder / "results", method="watershed").folder


@pytest.fixture
def five_trees(shared_five_trees, tmp_path):
    """The results for five cones, which a test may change."""
    return shutil.copytree(shared_five_trees, tmp_path / "results")


@pytest.fixture
def labelled_trees(five_trees):
    trees = pd.read_csv(five_trees / "trees.csv").to_dict("list")
    trees |= {"species": HOSTILE, "health": ["alive", "alive", "dead_or_leafless", "unknown", None]}
    (five_trees / "trees.csv").unlink()
    append_csv(five_trees / "trees.csv", {name: np.array(trees[name], object) for name in trees})
    return five_trees


@pytest.fixture(scope="session")
def browser():
    if not os.environ.get("CI"):
        pytest.importorskip("playwright")
    from tools.browser import CHROMIUM, chromium

    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("no chromium on the PATH")
    with chromium() as instance:
        yield instance


@pytest.fixture
def open_report(browser):
    """Opens a folder's report. Any request, dialog or console message fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 1000}, has_touch=True)
    faults, requests, addresses = [], [], ["data:"]

    def open_page(folder, **options):
        address, page = pc3d.report(folder, **options).path.as_uri(), context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        addresses.append(address)
        page.goto(address)
        page.wait_for_selector("body.ready")
        return page

    yield open_page
    context.close()
    assert not faults
    assert not [url for url in requests if not url.startswith(tuple(addresses))]
