"""An ensemble in a folder, which goes on from wherever it was interrupted.

Rows reach the disk before the checkpoint that covers them, and a configuration after it. So on
resuming, surplus rows are cut and a missing configuration is saved, and nothing else is needed.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distqcd.comm.console import announce, progress
from distqcd.errors import ConvergenceError, InputError
from distqcd.hmc.checkpoint import Checkpoints, physics_of
from distqcd.hmc.history import Row, Table
from distqcd.hmc.observables import history_row, observables, term_rows
from distqcd.hmc.sampler import HMC
from distqcd.hmc.stopping import deadline, noting_sigusr1
from distqcd.hmc.summary import summarize
from distqcd.io.atomic import DRAFTS, exclusive_for, writing
from distqcd.io.documents import write_json
from distqcd.io.reading import PathLike
from distqcd.io.writing import save
from distqcd.parameters import whole_number

SAVE_EVERY = 10
_TABLES = "history.csv", "terms.csv"
_REJECTIONS_TOLD, _REJECTIONS_ALLOWED = 10, 40
_REMEMBERED, _SAFETY_FACTOR, _SUMMARY_SECONDS = 5, 1.25, 3


def _configurations(folder: Path) -> dict[Path, int]:
    paths = [p for kind in ("burnin", "cfg") for p in sorted(folder.glob(f"{kind}.*.ildg"))]
    numbers = {path: path.stem.partition(".")[2] for path in paths}
    return {path: int(number) for path, number in numbers.items() if number.isdecimal()}


def require_unused(folder: Path) -> None:
    """For a chain without a checkpoint."""
    if found := [
        *filter(Path.exists, (folder / name for name in _TABLES)),
        *_configurations(folder),
    ]:
        raise InputError(f"{found[0]} exists, but no checkpoint does: choose another folder")


class Chain:
    """`hmc` with its history, checkpoints and configurations in the folder `out`.

    An interval of 0 means never. `noise` counts the vectors for condensates. `start` names the
    first links, which a resumed chain must repeat. Collective.
    """

    def __init__(
        self,
        hmc: HMC,
        out: PathLike,
        *,
        save_every: int = SAVE_EVERY,
        checkpoint_every: int = 1,
        reversibility_every: int = 0,
        noise: int = 1,
        start: str = "given",
    ) -> None:
        self.hmc, self.folder, self._comm = hmc, Path(out), hmc.links.lattice.comm
        self._save_every = whole_number(save_every, "save_every")
        self._checkpoint_every = whole_number(checkpoint_every, "checkpoint_every")
        self._reversibility_every = whole_number(reversibility_every, "reversibility_every")
        self._noise, self._physics = whole_number(noise, "noise"), physics_of(hmc, start)
        self.history, self._terms = (Table(self.folder / name) for name in _TABLES)
        self._checkpoints, self._checkpointed = Checkpoints(self.folder), -1
        self._seconds_per_step: deque[float] = deque(maxlen=_REMEMBERED)
        self._saving_seconds = self._earlier = 0.0
        self._rejections = 0

    def _rewind(self) -> list[Row]:
        """Leave only what the checkpoint covers. Returns the last rows."""
        done = self.hmc.trajectories
        rows = self.history.until(done)
        if [int(row["trajectory"]) for row in rows] != list(range(1, done + 1)):
            raise InputError(
                f"{self.history.path} does not hold the trajectories 1 to {done} of the checkpoint."
                " Restore it, or begin a chain in another folder with the checkpoint as its start"
            )
        self.history.rewrite(rows)
        self._terms.rewrite(self._terms.until(done))
        with writing(self.folder):
            for path in [*self.folder.glob(DRAFTS), *self.folder.glob("summary.json")]:
                path.unlink()
            for path, number in _configurations(self.folder).items():
                if number > done:
                    path.replace(path.with_suffix(".superseded"))
        return rows[-_REMEMBERED:]

    def _begin(self) -> None:
        if self._checkpoints.resume(self.hmc, self._physics):
            self._checkpointed = self.hmc.trajectories
            announce(f"resuming {self.folder} after trajectory {self.hmc.trajectories}")
        else:
            self._comm.on_root(lambda: require_unused(self.folder))
            if self.hmc.trajectories:
                raise InputError("a new chain needs an HMC that has made no trajectory yet")
            self._checkpoint()
        rows = self._comm.on_root(self._rewind)
        # An earlier job's slow trajectory must not keep this one from trying.
        self._earlier = min((float(row["seconds"]) / int(row["steps"]) for row in rows), default=0)

    def _checkpoint(self) -> None:
        if self._checkpointed != self.hmc.trajectories:
            if self._checkpointed >= 0:
                self._comm.on_root(self.history.sync)
                self._comm.on_root(self._terms.sync)
            self._checkpoints.write(self.hmc, self._physics)
            self._checkpointed = self.hmc.trajectories

    def _is_due(self, interval: int, ahead: int = 0) -> bool:
        return bool(interval) and (self.hmc.trajectories + ahead) % interval == 0

    def _save(self, last: int) -> None:
        hmc, number = self.hmc, self.hmc.trajectories
        if not (number and self._save_every and (self._is_due(self._save_every) or number == last)):
            return
        self._checkpoint()
        names = [self.folder / f"{kind}.{number:06d}.ildg" for kind in ("burnin", "cfg")]
        if not self._comm.on_root(lambda: any(map(Path.exists, names))):
            provenance = {"algorithm": "hmc", "trajectory": number, **self._physics, **hmc.settings}
            save(hmc.links, names[number > hmc.thermalize], provenance=provenance, verify=True)

    def _advance(self, last: int) -> Row:
        started = time.perf_counter()
        checked = self._is_due(self._reversibility_every, 1)
        trajectory = self.hmc.trajectory(check_reversibility=checked)
        measured, ended = observables(self.hmc, self._noise), time.perf_counter()
        row = history_row(trajectory, measured, ended - started)
        self._comm.on_root(lambda: self.history.append([row]))
        self._comm.on_root(lambda: self._terms.append(term_rows(trajectory)))
        if self._is_due(self._checkpoint_every):
            self._checkpoint()
        self._save(last)
        self._seconds_per_step.append((ended - started) / trajectory.steps)
        self._saving_seconds = max(self._saving_seconds, time.perf_counter() - ended)
        self._rejections = 0 if trajectory.accepted else self._rejections + 1
        return row

    def _require_moving(self) -> None:
        stuck = (
            f"{self._rejections} trajectories in a row were rejected: the chain needs more steps"
        )
        if self._rejections == _REJECTIONS_TOLD:
            announce(stuck)
        if self._rejections == _REJECTIONS_ALLOWED:
            raise ConvergenceError(stuck)

    def _next_seconds(self) -> float:
        passes = 1 + self._is_due(self._reversibility_every, 1)
        moving = max(self._seconds_per_step, default=self._earlier) * self.hmc.steps * passes
        return _SAFETY_FACTOR * moving + 2 * self._saving_seconds + _SUMMARY_SECONDS

    def _summary(
        self, stopped: str, first: int, plot: Callable[[list[Row], int], None] | None
    ) -> dict[str, Any]:
        rows = self.history.rows()
        summary = {
            **summarize(rows, self._terms.rows(), self.hmc.thermalize),
            "stopped": stopped,
            "added": self.hmc.trajectories - first,
            "seed": self.hmc.seed,
            "steps": self.hmc.steps,
            "files": [str(path) for path in _configurations(self.folder)],
        }
        write_json(self.folder / "summary.json", summary)
        if plot and rows:
            plot(rows, summary["measured"])
        return summary

    def run(
        self,
        trajectories: int,
        *,
        walltime: str | float | None = None,
        plot: Callable[[list[Row], int], None] | None = None,
    ) -> dict[str, Any]:
        """Go on until the chain has this many. The summary's `stopped` says why it ended."""
        last, hmc, stopped = whole_number(trajectories, "trajectories"), self.hmc, "finished"
        with noting_sigusr1() as signalled, exclusive_for(self._comm, self.folder):
            end = self._comm.on_root(lambda: deadline(walltime))
            self._begin()
            self._save(last)
            first = hmc.trajectories
            with progress(last, "hmc", unit="trajectory", initial=hmc.trajectories) as bar:
                while hmc.trajectories < last:
                    late = self._comm.rank == 0 and time.time() + self._next_seconds() > end
                    if reason := int(self._comm.max(2 if signalled.is_set() else int(late))):
                        stopped = ("walltime", "signal")[reason - 1]
                        break
                    row = self._advance(last)
                    self._require_moving()
                    bar.set_postfix_str(
                        "dH {dH:.3g}, plaquette {plaquette:.6f}".format(**row), refresh=False
                    )
                    bar.update()
            self._checkpoint()
            summary = self._comm.on_root(lambda: self._summary(stopped, first, plot))
        if stopped == "walltime" and not summary["added"]:
            needed = self._comm.on_root(self._next_seconds)
            raise InputError(
                f"the walltime leaves no room for a trajectory, which needs {needed:.0f} s"
            )
        return summary
