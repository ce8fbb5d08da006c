import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from dyna_cpm.agent.networks.encoders import MAX_PATCHES, _coarse_patches
from dyna_cpm.agent.networks.inputs import initial_statistics, prepare, track_inputs
from dyna_cpm.agent.networks.layers import layer_norm_relu
from dyna_cpm.agent.networks.lstm import unroll_lstm
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.envs.adapters.spaces import spec_of

SETTINGS = NetworkSettings(view_radius=1)


def prepared(observations):
    """The first of `observations`, after one batch of them."""
    shape = specs.Array(observations.shape[1:], float)
    spec, batch = spec_of(shape, specs.DiscreteArray(2), None, False), (observations[:, None],)
    real = np.ones((len(observations), 1), bool)
    statistics = track_inputs(
        spec, initial_statistics(spec, SETTINGS, False), batch, real, jnp.int32(0)
    )
    return prepare(spec, SETTINGS, statistics, (observations[0],))


def test_the_units_of_a_vector_make_no_difference():
    numbers = np.random.default_rng(0).normal(size=(64, 3))
    other_units = prepared(numbers * [1e-4, 1, 1e4] + [0, 50, 1e5]).arrays[0]
    np.testing.assert_allclose(other_units, prepared(numbers).arrays[0], atol=1e-3)


@pytest.mark.parametrize("player", [(0, 1, 0), (1, 1, 0)])
def test_the_view_is_centred_on_the_cell_that_is_alone_of_its_kind(player):
    rng = np.random.default_rng(0)
    grids = np.float32([(1, 1, 1), (0, 0, 1), (1, 0, 0), (0, 0, 0)])[
        rng.integers(4, size=(16, 8, 9))
    ]
    grids[np.arange(16), 7 - np.arange(16) % 8, 4] = player
    view = prepared(grids).view
    assert (view[:2] == grids[0, 6:, 3:6]).all() and not view[2].any()


@pytest.mark.parametrize("shape", [(3, 3), (10, 10), (15, 19), (84, 84), (26, 51)])
def test_patches_cover_every_cell(shape):
    cells = np.arange(np.prod(shape)).reshape(*shape, 1)
    patches = np.asarray(jax.jit(_coarse_patches)(cells))
    assert max(patches.shape[:2]) <= MAX_PATCHES and len(np.unique(patches)) == cells.size


def test_the_activation_has_the_gradient_of_its_definition():
    x, weights = np.random.default_rng(0).normal(size=(2, 4, 8))
    ours, plain = (
        jax.grad(lambda x, f=f: jnp.sum(weights * f(x)))(x)
        for f in (layer_norm_relu, lambda x: jax.nn.relu(jax.nn.standardize(x, epsilon=1e-5)))
    )
    np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_the_lstm_is_haikus():
    inputs, *state = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
    memory = hk.LSTMState(state[0][0], state[1][0])
    theirs = hk.transform(lambda: hk.static_unroll(hk.LSTM(4), inputs, memory)[0])
    ours = hk.transform(lambda: unroll_lstm(memory, inputs, np.zeros(4, bool))[0])
    params = theirs.init(jax.random.key(0))
    np.testing.assert_allclose(ours.apply(params, None), theirs.apply(params, None), atol=1e-5)
