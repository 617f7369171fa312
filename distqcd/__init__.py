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
from distqcd.gauge.fixing import coulomb_gauge, landau_gauge
from distqcd.gauge.flow import Flow
from distqcd.gauge.heatbath import heatbath, overrelax
from distqcd.gauge.polyakov import polyakov_loop
from distqcd.gauge.projected_smearing import APE, HYP
from distqcd.gauge.stout import Stout
from distqcd.gauge.temporal import temporal_gauge
from distqcd.gauge.wilson_loops import wilson_loops
from distqcd.hmc.chain import Chain
from distqcd.hmc.quarks import Quarks
from distqcd.hmc.sampler import HMC
from distqcd.inversion.batches import Solution
from distqcd.inversion.low_modes import Deflation, eigenmodes
from distqcd.inversion.shifted import solve_shifted
from distqcd.inversion.solve import set_up, solve, solve_each
from distqcd.io.propagators import load_propagator, save_propagator
from distqcd.io.reading import load
from distqcd.io.writing import save
from distqcd.measure.condensates import condensates
from distqcd.measure.effective_mass import effective_mass, plateau_mass
from distqcd.measure.energy import flow, gauge_observables
from distqcd.measure.kinematics import MESONS
from distqcd.measure.mesons import AXIAL_CURRENT, meson, meson_correlators, mesons, pcac_mass
from distqcd.measure.nucleon import nucleon
from distqcd.measure.quark_smearing import QuarkSmearing
from distqcd.measure.scales import flow_scales
from distqcd.measure.sequential import nucleon_sequential_source, sequential_source, three_point
from distqcd.measure.sources import (
    gaussian_source,
    momentum_source,
    noise_source,
    point_source,
    wall_source,
)
from distqcd.measure.traces import stochastic_traces
from distqcd.measure.two_color import two_color_observables
from distqcd.multigrid.settings import Multigrid
from distqcd.service.client import Client

__version__ = "0.1.0"
__all__ = [
    "APE",
    "AXIAL_CURRENT",
    "GAMMA",
    "GAMMA5",
    "HISQ",
    "HMC",
    "HYP",
    "MESONS",
    "Asqtad",
    "CancelledError",
    "Chain",
    "Client",
    "Clover",
    "ConvergenceError",
    "Deflation",
    "DistqcdError",
    "EvenOdd",
    "Flow",
    "GaugeAction",
    "GaugeField",
    "Gorkov",
    "InputError",
    "Lattice",
    "Multigrid",
    "Normal",
    "QuarkField",
    "QuarkSmearing",
    "Quarks",
    "SetupError",
    "Solution",
    "Staggered",
    "Stout",
    "TwistedDoublet",
    "TwistedMass",
    "Wilson",
    "condensates",
    "coulomb_gauge",
    "effective_mass",
    "eigenmodes",
    "flow",
    "flow_scales",
    "gauge_observables",
    "gaussian_source",
    "heatbath",
    "landau_gauge",
    "load",
    "load_propagator",
    "meson",
    "meson_correlators",
    "mesons",
    "momentum_source",
    "noise_source",
    "nucleon",
    "nucleon_sequential_source",
    "overrelax",
    "pcac_mass",
    "plateau_mass",
    "point_source",
    "polyakov_loop",
    "print",
    "save",
    "save_propagator",
    "sequential_source",
    "set_up",
    "side_by_side",
    "solve",
    "solve_each",
    "solve_shifted",
    "stochastic_traces",
    "temporal_gauge",
    "three_point",
    "two_color_observables",
    "wall_source",
    "wilson_loops",
]

install_exception_hook()
