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
PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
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


def hop(links, psi, boundary, chemical_potential=0):
    links, total = with_boundary(links, boundary), 0
    for mu in range(4):
        u, fugacity = links[:, :, :, :, mu], np.exp(chemical_potential * (mu == 3))
        forward, backward = (
            colour_times(u, shift(psi, mu)),
            shift(colour_times(dagger(u), psi), mu, -1),
        )
        total = total + (np.eye(4) - GAMMA[mu]) @ forward * fugacity
        total = total + (np.eye(4) + GAMMA[mu]) @ backward / fugacity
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


def twisted(links, psi, kappa, mu, epsilon=None, csw=0, **boundary):
    flavours = 1 if epsilon is None else np.array([1, -1])[:, None, None]
    result = clover(links, psi, kappa, csw, **boundary) + 2j * kappa * mu * flavours * (
        GAMMA5 @ psi
    )
    return result if epsilon is None else result - 2 * kappa * epsilon * psi[..., ::-1, :, :]


def gorkov(links, psi, kappa, chemical_potential, diquark, csw=0, boundary=ANTIPERIODIC):
    blocks = []
    for block, sign in enumerate((1, -1)):
        own, other = psi[..., block, :, :], psi[..., 1 - block, :, :]
        hopped = hop(links, own, boundary, sign * chemical_potential)
        local = site_times(clover_term(links, kappa, csw), own)
        blocks.append(local - kappa * hopped + sign * kappa * diquark * (GAMMA5 @ other))
    return np.stack(blocks, axis=4)


def with_staggered_phases(links, boundary=ANTIPERIODIC):
    t, z, y, x = np.indices(links.shape[:4])
    eta = (-1) ** np.stack([t, t + x, t + x + y, 0 * z], axis=4)
    return with_boundary(links, boundary) * eta[..., None, None]


def smeared(links, one, three, five, seven, lepage):
    """Every path written out, for links without phases."""
    fat = one * links
    for mu in range(4):
        sides = [(nu, sign) for nu in range(4) if nu != mu for sign in (1, -1)]
        ways_out = [(lepage, [side, side]) for side in sides]
        for length, weight in enumerate((three, five, seven), 1):
            ways = itertools.permutations(sides, length)
            ways_out += [(weight, way) for way in ways if len({nu for nu, _ in way}) == length]
        for weight, way in ways_out:
            back = [(nu, -sign) for nu, sign in reversed(way)]
            fat[:, :, :, :, mu] += weight * path(links, [*way, (mu, 1), *back])
    return fat


def three_links(links):
    return np.stack([path(links, [(mu, 1)] * 3) for mu in range(4)], axis=4)


def unitary_part(matrices):
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def staggered(fat, v, mass, thin=None, naik=0, boundary=ANTIPERIODIC):
    terms = [(with_staggered_phases(fat, boundary), 1)]
    if naik:
        terms.append((naik * three_links(with_staggered_phases(thin, boundary)), 3))
    total = 2 * mass * v
    for (links, steps), mu in itertools.product(terms, range(4)):
        u = links[:, :, :, :, mu]
        total = (
            total
            + colour_times(u, shift(v, mu, steps))
            - shift(colour_times(dagger(u), v), mu, -steps)
        )
    return total


def asqtad(links, v, mass, u0, **boundary):
    fat = smeared(links, 5 / 8, u0**-2 / 16, u0**-4 / 64, u0**-6 / 384, -(u0**-4) / 16)
    return staggered(fat, v, mass, links, -(u0**-2) / 24, **boundary)


def hisq(links, v, mass, naik_epsilon, **boundary):
    w = unitary_part(smeared(links, 1 / 8, 1 / 16, 1 / 64, 1 / 384, 0))
    fat = smeared(w, 1 + naik_epsilon / 8, 1 / 16, 1 / 64, 1 / 384, -1 / 8)
    return staggered(fat, v, mass, w, -(1 + naik_epsilon) / 24, **boundary)


def reunitarised(links):
    first = links[..., 0, :] / np.linalg.norm(links[..., 0, :], axis=-1, keepdims=True)
    second = links[..., 1, :] - first * (first.conj() * links[..., 1, :]).sum(-1, keepdims=True)
    second /= np.linalg.norm(second, axis=-1, keepdims=True)
    return np.stack([first, second, np.cross(first, second).conj()], axis=-2)


def traceless_anti_hermitian(matrices):
    part, size = (matrices - dagger(matrices)) / 2, matrices.shape[-1]
    return part - np.einsum("...aa,bc->...bc", part, np.eye(size) / size)


def exponential(anti_hermitian):
    values, vectors = np.linalg.eigh(-1j * anti_hermitian)
    return vectors * np.exp(1j * values)[..., None, :] @ dagger(vectors)


def stout(links, rho, steps=1, directions=range(4)):
    for _ in range(steps):
        loops = np.zeros_like(links)
        for (mu, nu), s in itertools.product(itertools.permutations(directions, 2), (1, -1)):
            loops[:, :, :, :, mu] += path(links, [(nu, s), (mu, 1), (nu, -s), (mu, -1)])
        links = exponential(traceless_anti_hermitian(rho * loops)) @ links
    return links


def gauge_action(links, beta, c0, c1=0, c2=0):
    loops = [(c0, [(m, 1), (n, 1)]) for m, n in itertools.combinations(range(4), 2)]
    loops += [(c1, [(m, 1), (m, 1), (n, 1)]) for m, n in itertools.permutations(range(4), 2)]
    for (m, n, r), s, t in itertools.product(itertools.combinations(range(4), 3), (1, -1), (1, -1)):
        loops.append((c2, [(m, 1), (n, s), (r, t)]))
    traces = [
        (weight, np.einsum("...aa", path(links, out + [(mu, -sign) for mu, sign in out])).real)
        for weight, out in loops
        if weight
    ]
    return beta * sum(weight * (1 - trace / links.shape[-1]).sum() for weight, trace in traces)


def hyp(links, alphas):
    def decorated(mu, avoided):
        thin, others = links[..., mu, :, :], sorted({0, 1, 2, 3} - {mu, *avoided})
        if not others:
            return thin
        staples = 0
        for nu in others:
            side, middle = decorated(nu, (*avoided, mu)), decorated(mu, (*avoided, nu))
            staples += side @ shift(middle, nu) @ dagger(shift(side, mu))
            staples += shift(dagger(side) @ middle @ shift(side, mu), nu, -1)
        alpha = alphas[len(avoided)]
        unitary = unitary_part((1 - alpha) * thin + alpha / (2 * len(others)) * staples)
        return unitary / np.linalg.det(unitary)[..., None, None] ** (1 / links.shape[-1])

    return np.stack([decorated(mu, ()) for mu in range(4)], axis=4)
