"""The physics in plain NumPy on whole arrays [t, z, y, x, ...]. It shares no code with distqcd."""

import itertools

import numpy as np

GAMMA = np.array(
    [
        [[0, 0, 0, 1j], [0, 0, 1j, 0], [0, -1j, 0, 0], [-1j, 0, 0, 0]],
        [[0, 0, 0, -1], [0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0]],
        [[0, 0, 1j, 0], [0, 0, 0, -1j], [-1j, 0, 0, 0], [0, 1j, 0, 0]],
        [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]],
    ]
)
GAMMA5 = np.diag([1, 1, -1, -1])
ANTIPERIODIC = (1, 1, 1, -1)


def gaussian(shape, rng):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def special_unitary(shape, colors, roughness, rng):
    q, r = np.linalg.qr(np.eye(colors) + roughness * gaussian((*shape, colors, colors), rng))
    q = q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]
    return q / np.linalg.det(q)[..., None, None] ** (1 / colors)


def random_links(lattice, colors=3, roughness=0.35, seed=1):
    return special_unitary((*lattice[::-1], 4), colors, roughness, np.random.default_rng(seed))


def shift(field, mu, steps=1):
    """The field at x + steps * mu."""
    return np.roll(field, -steps, axis=3 - mu)


def odd_sites(field):
    """A mask that broadcasts against the field."""
    return (np.indices(field.shape[:4]).sum(0) % 2 == 1).reshape(
        field.shape[:4] + (1,) * (field.ndim - 4)
    )


def path(links, steps):
    """The product from x along steps (direction, sign)."""
    product = np.broadcast_to(np.eye(links.shape[-1]), links[:, :, :, :, 0].shape)
    for mu, sign in reversed(steps):
        u = links[:, :, :, :, mu]
        product = u @ shift(product, mu) if sign > 0 else shift(dagger(u) @ product, mu, -1)
    return product


def plaquette(links):
    loops = [
        path(links, [(m, 1), (n, 1), (m, -1), (n, -1)])
        for m, n in itertools.combinations(range(4), 2)
    ]
    return np.trace(loops, axis1=-2, axis2=-1).real.mean() / links.shape[-1]


def gauge_transformed(links, g):
    return np.stack([g @ links[:, :, :, :, mu] @ dagger(shift(g, mu)) for mu in range(4)], axis=4)


def colour_times(matrices, psi):
    return np.einsum("tzyxab,tzyx...b->tzyx...a", matrices, psi)


def with_boundary(links, boundary):
    phased = links.astype(complex)
    for mu, phase in enumerate(boundary):
        np.moveaxis(phased[:, :, :, :, mu], 3 - mu, 0)[-1] *= phase
    return phased


def hop(links, psi, boundary):
    links, total = with_boundary(links, boundary), 0
    for mu in range(4):
        u = links[:, :, :, :, mu]
        total = total + (np.eye(4) - GAMMA[mu]) @ colour_times(u, shift(psi, mu))
        total = total + (np.eye(4) + GAMMA[mu]) @ shift(colour_times(dagger(u), psi), mu, -1)
    return total


def clover_term(links, kappa, csw):
    """A as [t, z, y, x, spin and colour, spin and colour]."""
    size = 4 * links.shape[-1]
    term = np.eye(size, dtype=complex)
    for m, n in itertools.combinations(range(4), 2):
        q = (
            path(links, [(m, 1), (n, 1), (m, -1), (n, -1)])
            + path(links, [(n, 1), (m, -1), (n, -1), (m, 1)])
            + path(links, [(m, -1), (n, -1), (m, 1), (n, 1)])
            + path(links, [(n, -1), (m, 1), (n, 1), (m, -1)])
        )
        product = np.einsum("st,...ab->...satb", GAMMA[m] @ GAMMA[n], (q - dagger(q)) / 8)
        term = term - kappa * csw * product.reshape(*links.shape[:4], size, size)
    return term


def site_times(matrices, psi):
    flat = psi.reshape(*psi.shape[:-2], -1)
    return colour_times(matrices, flat).reshape(psi.shape)


def clover(links, psi, kappa, csw=0, boundary=ANTIPERIODIC):
    return site_times(clover_term(links, kappa, csw), psi) - kappa * hop(links, psi, boundary)


def meson(propagator, number):
    """From propagator[source spin and colour, t, z, y, x, spin, colour]."""
    s = propagator.reshape(4, -1, *propagator.shape[1:])
    gamma = np.linalg.multi_dot(
        [np.eye(4), np.eye(4), *(GAMMA[mu] for mu in range(4) if number >> mu & 1)]
    )
    antiquark = np.einsum("ac,dk...cl,db->bk...al", GAMMA5, s, GAMMA5)
    quark = np.einsum("ac,dk...cl,db->bk...al", gamma, s, gamma)
    return np.einsum("bktzyxal,bktzyxal->t", antiquark.conj(), quark).real


def ape_smeared_in_space(links, weight):
    smeared = links.copy()
    for mu in range(3):
        staples = [[(nu, s), (mu, 1), (nu, -s)] for nu in {0, 1, 2} - {mu} for s in (1, -1)]
        left, _, right = np.linalg.svd(
            weight * links[:, :, :, :, mu] + sum(path(links, s) for s in staples)
        )
        smeared[:, :, :, :, mu] = (
            left @ right / np.linalg.det(left @ right)[..., None, None] ** (1 / 3)
        )
    return smeared


def spatial_laplacian(links, psi):
    total = -6 * psi
    for mu in range(3):
        u = links[:, :, :, :, mu]
        total = (
            total + colour_times(u, shift(psi, mu)) + shift(colour_times(dagger(u), psi), mu, -1)
        )
    return total
