"""JAX's arrays, which can't be written in place."""

import jax
import jax.numpy as jnp
import pytest

DTYPES = [jnp.bool_, jnp.int32, jnp.float32, jnp.complex64, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2]


@pytest.mark.parametrize("convert", [jnp.asarray, jnp.from_dlpack])
def test_parameters_come_and_go(publisher, subscriber, convert):
    sent = {dtype.__name__: jnp.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES}
    sent |= {"scalar": jnp.float32(2), "empty": jnp.zeros((0, 2))}
    publisher.publish(sent)
    got = jax.tree.map(convert, subscriber.pull().tensors)
    assert got.keys() == sent.keys()
    for name, array in sent.items():
        assert got[name].dtype == array.dtype and jnp.array_equal(got[name], array)


def test_a_lent_array_survives_its_donation(publisher, subscriber):
    weights = jnp.ones(1 << 18)
    publisher.publish({"w": weights}, copy=False)
    jax.jit(lambda w: w + 1, donate_argnums=0)(weights).block_until_ready()
    assert subscriber.pull().tensors["w"].max() == 1


def test_into_is_refused(subscriber):
    with pytest.raises(TypeError, match="in place"):
        subscriber.pull(into={"w": jnp.zeros(3)})
