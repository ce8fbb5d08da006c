import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyna_cpm import UserError
from dyna_cpm.tabular.adjustment import backdoor_adjustment, frontdoor_adjustment, policy_adjustment

U, X, Y, Z = 5, 2, 3, 4


def tables(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in shapes]


@given(st.integers(0, 10_000))
def test_the_backdoor_gives_what_intervening_does(seed):
    u, z, x, y, policy = tables(seed, (U,), (U, Z), (Z, X), (X, U, Y), (Z, X))
    joint = np.einsum("u,uz,zx,xuy->xyz", u, z, x, y)
    np.testing.assert_allclose(backdoor_adjustment(1000 * joint), np.einsum("u,xuy->xy", u, y))
    valid = np.einsum("u,uz,zx,xuy->y", u, z, policy, y)
    np.testing.assert_allclose(policy_adjustment(joint, policy), valid)


@given(st.integers(0, 10_000))
def test_the_frontdoor_gives_what_intervening_does(seed):
    u, x, z, y = tables(seed, (U,), (U, X), (X, Z), (Z, U, Y))
    joint = np.einsum("u,ux,xz,zuy->xyz", u, x, z, y)
    np.testing.assert_allclose(frontdoor_adjustment(joint), np.einsum("u,xz,zuy->xy", u, z, y))


@pytest.mark.parametrize("adjust", [backdoor_adjustment, frontdoor_adjustment])
def test_a_pair_that_was_never_seen_is_refused(adjust):
    joint = np.ones((X, Y, Z))
    joint[1, :, 2] = 0
    with pytest.raises(UserError, match="x = 1 was never seen with z = 2"):
        adjust(joint)
