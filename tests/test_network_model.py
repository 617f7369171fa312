"""The scaling model against two CPU ranks. It prints the times, which need two idle cores."""

import os
import shlex
import shutil
import subprocess

import pytest
from support import invoke

from distqcd.comm.library import library_name

pytestmark = pytest.mark.slow
STUDY = (
    "scaling",
    "--lattice=8x8x8x16",
    "--ranks=1,2",
    "--ladder=strong",
    "--device=cpu",
    "--predict=2",
)


def compare(name, *flags):
    _, measured, _, predicted = invoke(*STUDY, "--sweeps=10", *flags)["points"]
    for key in ("hop_seconds", "iteration_seconds"):
        print(f"\n{name}, {key}: measured {measured[key]:.3g}, predicted {predicted[key]:.3g}")
    assert predicted["kind"] == "prediction"
    assert measured["correct"]


@pytest.fixture
def hosts():
    """Two network namespaces on one cable."""
    if os.geteuid() or not shutil.which("tc") or "MPICH" not in library_name():
        pytest.skip("this needs root, iproute2 and MPICH, whose launcher reaches into namespaces")
    prefix = f"distqcd{os.getpid()}-"

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    try:
        for k in range(2):
            ip(f"netns add {prefix}{k}")
        ip(f"link add cable netns {prefix}0 mtu 9000 type veth peer cable netns {prefix}1 mtu 9000")
        for k in range(2):
            for line in (
                f"address add 10.0.0.{k + 1}/24 dev cable",
                "link set cable up",
                "link set lo up",
            ):
                ip(f"-n {prefix}{k} {line}")
        yield prefix, ip
    finally:
        for k in range(2):
            ip(f"netns delete {prefix}{k}")


def test_shared_memory(tmp_path):
    compare("shared memory", "--out", tmp_path)


@pytest.mark.parametrize("gigabits", [1, 4])
def test_a_limited_link(hosts, tmp_path, gigabits):
    prefix, ip = hosts
    for k in range(2):
        limit = f"tbf rate {gigabits}gbit burst 20k latency 1s"
        ip(f"netns exec {prefix}{k} tc qdisc add dev cable root {limit}")
    variables = "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=cable"
    variables += " FI_PROVIDER=tcp FI_TCP_IFACE=cable"
    enter = shlex.quote(f'exec ip netns exec {prefix}$PMI_RANK env {variables} "$@"')
    network = (
        f"--gb-per-s={gigabits / 8}",
        "--latency-us=20",
        "--ranks-per-node=1",
        "--transport=mpi",
    )
    compare(
        f"{gigabits} Gbit/s",
        *network,
        f"--launcher=mpiexec -n {{ranks}} sh -c {enter} -",
        "--out",
        tmp_path,
    )
