"""Gamma matrices in the DeGrand-Rossi basis."""

import numpy as np

_PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# gamma_mu = [[0, e_mu], [e_mu^+, 0]] for mu = x, y, z, t.
OFF_DIAGONAL = np.array([1j * _PAULI[0], -1j * _PAULI[1], 1j * _PAULI[2], np.eye(2)])
GAMMA = np.array([np.block([[0 * e, e], [e.conj().T, 0 * e]]) for e in OFF_DIAGONAL])
GAMMA5 = GAMMA[0] @ GAMMA[1] @ GAMMA[2] @ GAMMA[3]
