import json
import zlib

import numpy as np
import pytest
from support import COMM, FILE_COMM, GRIDS, SOME_LANES, name, random_field

import distqcd as dq
from distqcd.comm import files
from distqcd.io import ildg, lime
from distqcd.io.reading import load_with_header, read_provenance

pytestmark = pytest.mark.mpi
READABLE = [
    "chroma_weak_field.ildg", "glu_su2_4448.nersc", "milc_instanton_v3.milc", "milc_l4444.ildg",
    "milc_l4444_le.milc", "milc_l4448.scidac", "milc_l4448_be.milc", "milc_l4448_foreign.ildg",
    "milc_l4448_gf.milc", "milc_l4448_ll.milc", "qdp_4444_f64.ildg", "qdp_szin_4444.nersc",
    "qdp_weak_field2.nersc", "tmlqcd_2014_4444.ildg",
]  # fmt: skip
ONE_OF_EACH = ["milc_l4444.ildg", "milc_l4444_le.milc", "qdp_szin_4444.nersc"]


@pytest.fixture(autouse=True)
def small_transfers(monkeypatch):
    monkeypatch.setattr(files, "MAX_TRANSFER_BYTES", 15_000)


@pytest.mark.parametrize("file", READABLE)
def test_other_codes_files(data, file):
    manifest = json.loads((data / "gauge/manifest.json").read_text())["files"]
    (facts,) = (entry for entry in manifest if entry["file"] == file)
    U, header = load_with_header(data / "gauge" / file, comm=FILE_COMM)
    assert (list(U.lattice.shape), U.colors) == (facts["dims"], facts["Nc"])
    planes = [facts["plaquette_planes"][plane] for plane in ("xy", "xz", "yz", "xt", "yt", "zt")]
    assert U.plaquettes() == pytest.approx(planes, abs=1e-13)
    assert U.link_trace() == pytest.approx(facts["link_trace"], abs=1e-13)
    stored = (facts["checksum"] or {}).get("stored")
    assert header.stored_checksum == (stored and tuple(int(word, 16) for word in stored))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("cl2qcd_wrong_checksum.ildg", "checksum 0a3b09c8 d7a6d9a1, but it stores 46b62a47"),
        ("qio_index_pattern_8444.scidac", "from unitary"),
        ("nissa_no_format_4448.ildg", "--lattice"),
        ("ddalphaamg_4444.bin", "no ILDG, SciDAC, NERSC or MILC file"),
        ("absent", "No such file"),
        (".", "not a regular file"),
    ],
)
def test_unusable_files_are_refused(data, file, cause):
    with pytest.raises(dq.InputError, match=cause):
        dq.load(data / "gauge" / file, comm=FILE_COMM)


def load_altered(original, folder, alter):
    COMM.on_root(lambda: (folder / "altered").write_bytes(alter(original.read_bytes())))
    try:
        return dq.load(folder / "altered", comm=FILE_COMM)
    finally:
        COMM.barrier()


@pytest.mark.parametrize("file", ONE_OF_EACH)
def test_truncated_and_corrupt_files_are_refused(data, shared_folder, file):
    original = data / "gauge" / file
    for length in (20, 300, 40_000, -280, -3):
        with pytest.raises(dq.InputError, match="truncated"):
            load_altered(original, shared_folder, lambda raw, length=length: raw[:length])
    with pytest.raises(dq.InputError, match="checksum"):
        load_altered(
            original,
            shared_folder,
            lambda raw: raw[:40_000] + bytes([raw[40_000] ^ 1]) + raw[40_001:],
        )


@pytest.mark.parametrize("file", ONE_OF_EACH)
def test_a_damaged_header_is_refused_or_harmless(data, shared_folder, file):
    original, rng = data / "gauge" / file, np.random.default_rng(0)
    U, header = load_with_header(original, comm=FILE_COMM)
    for position, byte in rng.integers(0, (header.offset, 256), (25, 2)):
        try:
            damaged = load_altered(
                original,
                shared_folder,
                lambda raw, i=position, b=byte: raw[:i] + bytes([b]) + raw[i + 1 :],
            )
        except dq.InputError:
            continue
        assert np.array_equal(damaged.to_numpy(), U.to_numpy())


def test_a_wrong_stored_plaquette_is_refused(data, shared_folder):
    with pytest.raises(dq.InputError, match=r"plaquette is 0\.03824229"):
        load_altered(
            data / "gauge/qdp_szin_4444.nersc",
            shared_folder,
            lambda raw: raw.replace(b"0.03824", b"0.03924"),
        )


@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_written_files_hold_the_links_in_standard_order(shared_folder, grid, colors):
    links, U = random_field(SOME_LANES, grid, colors)
    path, note = shared_folder / "run 12:30 <1>.ildg", {"note": "</provenance> & <lx>9</lx> é"}
    dq.save(U, path, provenance=note)
    with path.open("rb") as file:
        records = {record.name: record for record in lime.records(file)}
        checksum = records["scidac-checksum"].text(file)
    payload = links.astype(">c16").reshape(U.lattice.volume, -1)
    start = records["ildg-binary-data"].offset
    assert path.read_bytes()[start : start + payload.nbytes] == payload.tobytes()
    suma = 0
    for site, values in enumerate(payload):
        crc = zlib.crc32(values.tobytes())
        suma ^= (crc << site % 29 | crc >> 32 - site % 29) & 0xFFFFFFFF
    assert f"<suma>{suma:08x}</suma>" in checksum
    assert np.array_equal(dq.load(path).to_numpy(), links)
    assert read_provenance(path) == note
    dq.save(U, path, bits=32)
    assert np.array_equal(dq.load(path).to_numpy(), links.astype(np.complex64))
    assert [each.name for each in shared_folder.iterdir()] == [path.name]


def test_a_failed_save_keeps_the_old_file(shared_folder, monkeypatch):
    links, U = random_field()
    path = shared_folder / "cfg.ildg"
    dq.save(U, path)
    monkeypatch.setattr(files.BlockFile, "write", lambda self, data: None)
    with pytest.raises(dq.InputError, match="disk may be full"):
        dq.save(dq.GaugeField.unit(U.lattice.shape), path)
    with pytest.raises(dq.InputError, match="cannot write"):
        dq.save(U, shared_folder / "absent" / "cfg.ildg")
    assert np.array_equal(dq.load(path).to_numpy(), links)
    assert list(shared_folder.iterdir()) == [path]


def test_a_later_format_version_is_refused(shared_folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ildg, "FORMAT_VERSION", ildg.FORMAT_VERSION + 1)
        dq.save(random_field()[1], shared_folder / "cfg.ildg")
    with pytest.raises(dq.InputError, match="newer distqcd"):
        dq.load(shared_folder / "cfg.ildg")


@pytest.mark.parametrize(
    "file", ["nissa_no_format_4448.ildg", "julia_su2_4444.ildg", "julia_su3_4422.ildg"]
)
def test_files_without_extents(data, file):
    manifest = json.loads((data / "gauge/manifest.json").read_text())["files"]
    (facts,) = (entry for entry in manifest if entry["file"] == file)
    U = dq.load(data / "gauge" / file, facts["dims"], comm=FILE_COMM)
    assert U.plaquette() == pytest.approx(facts["plaquette"]["total"], abs=1e-13)


def test_su2hmc_files_are_written_as_su2hmc_writes_them(data, shared_folder):
    original = data / "operators/config.b190k1680mu0500j200s04t04.000250"
    folder = shared_folder / str(COMM.rank * (FILE_COMM.size == 1))
    folder.mkdir(exist_ok=True)
    U = dq.load(original, comm=FILE_COMM)
    dq.save(U, folder / original.name, format="su2hmc")
    assert (folder / original.name).read_bytes()[:-8] == original.read_bytes()[:-8]
    with pytest.raises(dq.InputError, match="not 2x2x8x8"):
        dq.load(original, "2x2x8x8", comm=FILE_COMM)
    with pytest.raises(dq.InputError, match="other extents"):
        dq.save(U, folder / "config.s08t04.1", format="su2hmc")


@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_su2hmc_files_on_any_lattice(shared_folder, grid):
    links, U = random_field(SOME_LANES, grid, colors=2)
    dq.save(U, shared_folder / "config", format="su2hmc")
    assert abs(dq.load(shared_folder / "config", U.lattice.shape).to_numpy() - links).max() < 1e-15
    with pytest.raises(dq.InputError, match="--lattice"):
        dq.load(shared_folder / "config")
    with pytest.raises(dq.InputError, match="not 2x2x2x6"):
        dq.load(shared_folder / "config", "2x2x2x6")
    with pytest.raises(dq.InputError, match="two colours"):
        dq.save(random_field()[1], shared_folder / "three", format="su2hmc")
