"""Tests marked `mpi` run on any number of ranks; the others only in a one-rank run."""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from distqcd.comm.communicator import abort, communicator

NO_REFERENCE_DATA = "the reference data is missing: name its folder in DISTQCD_REFERENCE_DATA"
skipped_mpi_tests = []


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu", help="where to compute")
    parser.addoption("--thin", action="store_true", help="a third of the cases on several ranks")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    os.environ["DISTQCD_DEVICE"] = config.getoption("--device")
    if communicator().size > 1:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        config.option.basetemp = Path(folder.name, "tests")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    if communicator().rank > 0:
        session.config.get_terminal_writer().write = lambda *text, **markup: None


def pytest_collection_modifyitems(config, items):
    if communicator().size > 1:
        config.hook.pytest_deselected(items=[i for i in items if not i.get_closest_marker("mpi")])
        items[:] = [item for item in items if item.get_closest_marker("mpi")]
        if config.getoption("--thin"):
            groups = (list(cases) for _, cases in itertools.groupby(items, lambda i: i.function))
            turns = enumerate(groups, communicator().size)
            items[:] = [case for turn, cases in turns for case in cases[turn % 3 :: 3]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report, comm = (yield), communicator()
    if report.failed and comm.size > 1:
        # The other ranks may be waiting for this one, and would pair with its next test.
        print(
            f"\n{item.nodeid} failed on rank {comm.rank}:\n{report.longreprtext}", file=sys.stderr
        )
        abort()
    if (
        report.skipped
        and item.get_closest_marker("mpi")
        and NO_REFERENCE_DATA not in report.longreprtext
    ):
        skipped_mpi_tests.append(item.nodeid)
    return report


def pytest_sessionfinish(session):
    if skipped_mpi_tests:
        print(f"\nERROR: MPI tests were skipped, such as {skipped_mpi_tests[0]}", file=sys.stderr)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def data():
    """Other codes' files and answers, which are not part of this project."""
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DISTQCD_REFERENCE_DATA", beside)).resolve()
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(NO_REFERENCE_DATA)
    return folder


@pytest.fixture(scope="session")
def arrays(data):
    """Those of operators/NAME.npz."""

    def load(name):
        with np.load(data / "operators" / f"{name}.npz") as file:
            return dict(file)

    return load


@pytest.fixture
def shared_folder(tmp_path):
    """The same temporary folder on all ranks."""
    yield communicator().on_root(lambda: tmp_path)
    communicator().barrier()
