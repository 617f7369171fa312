"""A chain's last two checkpoints: ILDG files in fp64, whose provenance holds the rest."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

from distqcd.comm.console import announce
from distqcd.errors import InputError, NewerFormatError
from distqcd.gauge.field import GaugeField
from distqcd.hmc.sampler import HMC
from distqcd.io.atomic import writing
from distqcd.io.documents import changes, digest
from distqcd.io.formats import read_provenance
from distqcd.io.reading import read_into
from distqcd.io.writing import save

FORMAT_VERSION = 1
Document = dict[str, Any]


def physics_of(hmc: HMC, start: str) -> Document:
    """All that fixes the ensemble and its random numbers, as it reads back from JSON."""
    physics = {
        "lattice": hmc.links.lattice.shape,
        "colors": hmc.links.colors,
        "seed": hmc.seed,
        "start": start,
        "gauge": {"action": hmc.gauge.name, "beta": hmc.gauge.beta, "weights": hmc.gauge.weights},
        "quarks": {
            number: {**each.operator.description(), "flavors": each.flavors}
            for number, each in enumerate(hmc.quarks, 1)
        },
    }
    return dict(json.loads(json.dumps(physics)))


def _content(path: Path) -> Document:
    stored = read_provenance(path)
    if isinstance(version := stored.get("checkpoint_version"), int) and version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has the format version {version}, which needs a newer distqcd"
        )
    if stored.pop("digest", None) != digest(stored):
        raise InputError(f"{path} is corrupt: its state is missing or does not match its digest")
    return stored


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.latest, self.previous = folder / "checkpoint.lime", folder / "checkpoint.previous.lime"

    def present(self) -> list[Path]:
        """The latest first. Not collective."""
        return [path for path in (self.latest, self.previous) if path.exists()]

    def stored_physics(self) -> Document | None:
        for path in self.present():
            try:
                return dict(_content(path)["physics"])
            except NewerFormatError:
                raise
            except InputError:
                continue
        return None

    def require_physics(self, physics: Document) -> None:
        """Not collective."""
        if differences := list(changes(self.stored_physics() or physics, physics)):
            raise InputError(
                f"the chain in {self._folder} cannot go on with other physics:"
                f" {'; '.join(differences[:3])}. Choose another folder for a new chain"
            )

    def write(self, hmc: HMC, physics: Document) -> None:
        content = {"checkpoint_version": FORMAT_VERSION, "physics": physics, "state": hmc.state}
        provenance = {**content, "digest": digest(content)}
        save(hmc.links, self.latest, provenance=provenance, verify=True, previous=self.previous)

    def _set_aside(self, path: Path) -> None:
        with writing(path):
            path.replace(path.with_suffix(".damaged"))

    def resume(self, hmc: HMC, physics: Document) -> bool:
        """From the latest that is sound, if there are any."""
        comm, links = hmc.links.lattice.comm, GaugeField(hmc.links.lattice, hmc.links.colors)
        faults: list[str] = []
        comm.on_root(lambda: self.require_physics(physics))
        for path in comm.on_root(self.present):
            try:
                content = comm.on_root(partial(_content, path))
                read_into(links, path)
            except InputError as error:
                faults.append(str(error))
                continue
            hmc.resume(links, content["state"])
            if faults:
                announce(f"{faults[0]}. The previous checkpoint takes its place")
                comm.on_root(lambda: self._set_aside(self.latest))
            return True
        if faults:
            raise InputError(f"no checkpoint can be resumed: {'; '.join(faults)}")
        return False
