"""Lattice QCD in Python on many GPUs. One script runs on a laptop and under mpirun."""

from distqcd.comm.console import print
from distqcd.comm.failure import install_exception_hook
from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.gamma import GAMMA, GAMMA5
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import ConvergenceError, DistqcdError, InputError, SetupError
from distqcd.fields.lattice import Lattice
from distqcd.fields.quark_field import QuarkField
from distqcd.gauge.field import GaugeField
from distqcd.gauge.heatbath import heatbath, overrelax
from distqcd.inversion.solve import Solution, solve
from distqcd.io.reading import load
from distqcd.io.writing import save
from distqcd.measure.effective_mass import effective_mass, plateau_mass
from distqcd.measure.mesons import MESONS, meson, mesons
from distqcd.measure.sources import gaussian_source, point_source

__version__ = "0.1.0"
__all__ = [
    "GAMMA",
    "GAMMA5",
    "MESONS",
    "Clover",
    "ConvergenceError",
    "DistqcdError",
    "EvenOdd",
    "GaugeField",
    "InputError",
    "Lattice",
    "QuarkField",
    "SetupError",
    "Solution",
    "Wilson",
    "effective_mass",
    "gaussian_source",
    "heatbath",
    "load",
    "meson",
    "mesons",
    "overrelax",
    "plateau_mass",
    "point_source",
    "print",
    "save",
    "solve",
]

install_exception_hook()
