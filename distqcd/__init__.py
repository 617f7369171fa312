"""Lattice QCD in Python on many GPUs. One script runs on a laptop and under mpirun."""

from distqcd.comm.console import print
from distqcd.comm.failure import install_exception_hook
from distqcd.comm.groups import side_by_side
from distqcd.dirac.even_odd import EvenOdd
from distqcd.dirac.gamma import GAMMA, GAMMA5
from distqcd.dirac.gorkov import Gorkov
from distqcd.dirac.normal import Normal
from distqcd.dirac.staggered import HISQ, Asqtad, Staggered
from distqcd.dirac.twisted import TwistedDoublet, TwistedMass
from distqcd.dirac.wilson import Clover, Wilson
from distqcd.errors import CancelledError, ConvergenceError, DistqcdError, InputError, SetupError
from distqcd.fields.lattice import Lattice
from distqcd.fields.quark_field import QuarkField
from distqcd.gauge.action import GaugeAction
from distqcd.gauge.field import GaugeField
from distqcd.gauge.heatbath import heatbath, overrelax
from distqcd.gauge.polyakov import polyakov_loop
from distqcd.gauge.stout import Stout
from distqcd.gauge.temporal import temporal_gauge
from distqcd.hmc.chain import Chain
from distqcd.hmc.quarks import Quarks
from distqcd.hmc.sampler import HMC
from distqcd.inversion.batches import Solution
from distqcd.inversion.shifted import solve_shifted
from distqcd.inversion.solve import solve, solve_each
from distqcd.io.reading import load
from distqcd.io.writing import save
from distqcd.measure.condensates import condensates
from distqcd.measure.effective_mass import effective_mass, plateau_mass
from distqcd.measure.mesons import MESONS, meson, mesons
from distqcd.measure.sources import gaussian_source, point_source
from distqcd.measure.two_color import two_color_observables
from distqcd.service.client import Client

__version__ = "0.1.0"
__all__ = [
    "GAMMA",
    "GAMMA5",
    "HISQ",
    "HMC",
    "MESONS",
    "Asqtad",
    "CancelledError",
    "Chain",
    "Client",
    "Clover",
    "ConvergenceError",
    "DistqcdError",
    "EvenOdd",
    "GaugeAction",
    "GaugeField",
    "Gorkov",
    "InputError",
    "Lattice",
    "Normal",
    "QuarkField",
    "Quarks",
    "SetupError",
    "Solution",
    "Staggered",
    "Stout",
    "TwistedDoublet",
    "TwistedMass",
    "Wilson",
    "condensates",
    "effective_mass",
    "gaussian_source",
    "heatbath",
    "load",
    "meson",
    "mesons",
    "overrelax",
    "plateau_mass",
    "point_source",
    "polyakov_loop",
    "print",
    "save",
    "side_by_side",
    "solve",
    "solve_each",
    "solve_shifted",
    "temporal_gauge",
    "two_color_observables",
]

install_exception_hook()
