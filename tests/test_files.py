import json
import struct
import zlib

import numpy as np
import pytest
from mpi4py import MPI
from support import COMM, FILE_COMM, GRIDS, SOME_LANES, name, random_field

import distqcd as dq
from distqcd.comm import files
from distqcd.io import ildg, lime
from distqcd.io.formats import read_header, read_provenance
from distqcd.io.read_ahead import ReadAhead
from distqcd.io.reading import load_with_header

pytestmark = pytest.mark.mpi
READABLE = [
    "chroma_weak_field.ildg", "glu_su2_4448.nersc", "milc_instanton_v3.milc", "milc_l4444.ildg",
    "milc_l4444_le.milc", "milc_l4448.scidac", "milc_l4448_be.milc", "milc_l4448_foreign.ildg",
    "milc_l4448_gf.milc", "milc_l4448_ll.milc", "qdp_4444_f64.ildg", "qdp_szin_4444.nersc",
    "qdp_weak_field2.nersc", "tmlqcd_2014_4444.ildg", "openqcd_periodic_8888.oqcd",
    "openqcd_open_bc_8888.oqcd", "ddalphaamg_4444.bin",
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
    assert U.open_in_time == ("open_bc" in file)
    stored = (facts["checksum"] or {}).get("stored")
    assert header.stored_checksum == (stored and tuple(int(word, 16) for word in stored))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("cl2qcd_wrong_checksum.ildg", "checksum 0a3b09c8 d7a6d9a1, but it stores 46b62a47"),
        ("qio_index_pattern_8444.scidac", "from unitary"),
        ("nissa_no_format_4448.ildg", "--lattice"),
        ("manifest.json", "no ILDG, SciDAC, NERSC, MILC or openQCD file"),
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


def test_a_wrong_stored_value_is_refused_unless_overridden(data, shared_folder):
    U = dq.load(data / "gauge/cl2qcd_wrong_checksum.ildg", verify=False, comm=FILE_COMM)
    assert U.plaquette() == pytest.approx(0.571077111694527, abs=1e-13)
    for file, alter in (
        ("tmlqcd_2014_4444.ildg", lambda raw: raw.replace(b"0.62806", b"0.62906")),
        ("ddalphaamg_4444.bin", lambda raw: raw[:16] + struct.pack("<d", 1.786) + raw[24:]),
    ):
        with pytest.raises(dq.InputError, match=r"its plaquette is .* --no-verify"):
            load_altered(data / "gauge" / file, shared_folder, alter)
    with pytest.raises(dq.InputError, match=r"plaquette is 0\.038242289"):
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
    with pytest.raises(dq.InputError, match="2 colours"):
        dq.save(random_field()[1], shared_folder / "three", format="su2hmc")


@pytest.mark.parametrize(
    ("file", "format", "skipped"),
    [
        ("openqcd_open_bc_8888.oqcd", "openqcd", 24),
        ("milc_l4444_le.milc", "milc", 84),
        ("glu_su2_4448.nersc", "nersc", -131_072),
    ],
)
def test_files_are_written_as_their_own_codes_write_them(
    data, shared_folder, file, format, skipped
):
    original, copy = data / "gauge" / file, shared_folder / str(COMM.rank * (FILE_COMM.size == 1))
    dq.save(dq.load(original, comm=FILE_COMM), copy, format=format)
    assert copy.read_bytes()[skipped:] == original.read_bytes()[skipped:]
    assert copy.read_bytes()[:12] == original.read_bytes()[:12]


@pytest.mark.parametrize("format", ["ildg", "nersc", "milc", "openqcd", "su2hmc"])
@pytest.mark.parametrize("grid", GRIDS, ids=name)
def test_every_format_on_any_grid_also_when_read_ahead(shared_folder, grid, format):
    links, U = random_field(SOME_LANES, grid, 2 if format == "su2hmc" else 3)
    dq.save(U, path := shared_folder / "cfg", format=format, verify=True)
    for ahead in (None, ReadAhead(path, U.lattice.shape, {"grid": grid})):
        V, header = load_with_header(path, U.lattice.shape, grid=grid, ahead=ahead)
        assert header.format == format
        assert abs(V.to_numpy() - links).max() < (1e-7 if format == "milc" else 1e-15)
    assert ahead.pieces(read_header(path, U.lattice.shape))


def written(folder, content):
    COMM.barrier()
    COMM.on_root(lambda: (folder / "made").write_bytes(content))
    return folder / "made"


def test_ddalphaamgs_look_alike_is_told_by_its_plaquette(shared_folder):
    links, U = random_field((4, 2, 6, 2), (1, 1, 1, COMM.size))
    header = struct.pack("<4id", *links.shape[:4], 3 * U.plaquette())
    path = written(shared_folder, header + links[..., ::-1, :, :].tobytes())
    assert np.array_equal(dq.load(path, grid=U.lattice.grid).to_numpy(), links)


@pytest.mark.parametrize("colors", [2, 3])
@pytest.mark.parametrize("kind", ["IEEE32", "IEEE32LITTLE", "IEEE64", "IEEE64LITTLE", "ildg"])
def test_reduced_rows_in_either_byte_order(shared_folder, kind, colors):
    links, U = random_field(colors=colors)
    rows, extents = links[..., :-1, :], U.lattice.shape
    if kind == "ildg":
        sizes = "".join(f"<l{a}>{n}</l{a}>" for a, n in zip("xyzt", extents, strict=True))
        xml = f"<field>su{colors}gauge</field><precision>64</precision>{sizes}"
        xml += f"<rows>{colors - 1}</rows>"
        content = lime.text_record("ildg-format", xml) + lime.record_header(
            "ildg-binary-data", rows.nbytes
        )
        content += rows.astype(">c16").tobytes()
    else:
        payload = rows.astype(f"<c{int(kind[4:6]) // 4}").tobytes()
        lines = [f"DIMENSION_{mu} = {n}" for mu, n in enumerate(extents, 1)]
        lines += f"DATATYPE = 4D_SU{colors}_GAUGE", f"FLOATING_POINT = {kind}"
        lines += [f"CHECKSUM = {np.frombuffer(payload, '<u4').sum(dtype='u4'):x}"]
        content = "\n".join(["BEGIN_HEADER", *lines, "END_HEADER", ""]).encode() + payload
    assert abs(dq.load(written(shared_folder, content)).to_numpy() - links).max() < 3e-7


def test_a_saved_boundary_sign_is_refused(shared_folder):
    links, _ = random_field()
    links[-1, ..., 3, :, :] *= -1
    dq.save(dq.GaugeField.from_numpy(links), shared_folder / "cfg")
    with pytest.raises(dq.InputError, match="determinant other than 1"):
        dq.load(shared_folder / "cfg")


@pytest.mark.parametrize("format", ["ildg", "nersc", "milc", "openqcd", "su2hmc"])
def test_fuzzed_headers_give_an_input_error_or_fit_the_file(tmp_path, format):
    U = dq.GaugeField.random("2x2x2x2", 2 if format == "su2hmc" else 3, seed=1, comm=MPI.COMM_SELF)
    dq.save(U, path := tmp_path / "s02t02", format=format)
    original, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    reach = read_header(path).offset + 8
    inserts = (
        b"9" * 30,
        b"9" * 5000,
        b"-1",
        b"\xff" * 8,
        b"\x7f\xff\xff\xff",
        b"nan",
        b"\0",
        b"\n",
        b"<",
        b"",
    )
    for _ in range(400):
        start, insert = rng.integers(reach), inserts[rng.integers(len(inserts))]
        damaged = (
            original[:start] + insert + original[start + rng.choice([0, 1, len(insert), 10**6]) :]
        )
        path.write_bytes(damaged)
        try:
            header = read_header(path)
            read_provenance(path)
        except dq.InputError:
            refused += 1
        else:
            assert 0 < header.data_bytes <= len(damaged) - header.offset
    assert refused > 100
