"""Compiling and differentiating with JAX, for Keras models that run on it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from skewlight.models.base import require
from skewlight.models.framework import ASSUMED_GPU_MEMORY_BYTES, ArrayOps, Device, Framework


@cache
def jax_framework() -> Framework:
    return _Jax(require("jax", "jax"))


class _Jax(Framework):
    def __init__(self, jax: Any):
        self._jax = jax
        self.device = _find_device(jax)
        jnp = jax.numpy
        self.ops = ArrayOps(
            bitwise_and=jnp.bitwise_and,
            clip=jnp.clip,
            concatenate=jnp.concatenate,
            log=jnp.log,
            matmul=jnp.matmul,
            mean=jnp.mean,
            not_equal=jnp.not_equal,
            reshape=jnp.reshape,
            square=jnp.square,
            stack=jnp.stack,
            sum=jnp.sum,
            take=jnp.take,
            transpose=jnp.transpose,
            where=jnp.where,
            zeros=jnp.zeros,
            cast=jnp.astype,
            relu=jax.nn.relu,
            resize=self._resize,
            slice=jax.lax.dynamic_slice,
        )

    def compile(
        self, function: Callable[..., Any], examples: list[Any], fuse: bool = True
    ) -> Callable[..., Any]:
        # On a GPU, JAX multiplies matrices to only three digits unless it is told otherwise.
        with self._jax.default_matmul_precision("highest"):
            return self._jax.jit(function).lower(*examples).compile()

    def values_and_gradient(self, function: Callable[[Any], Any], point: Any) -> tuple[Any, Any]:
        values, pull_back = self._jax.vjp(function, point)
        return values, pull_back(self._jax.numpy.ones_like(values))[0]

    def loop(self, step: Callable[[Any], Any], count: Any, shape: tuple[int, ...]) -> Any:
        lax = self._jax.lax

        def write(index: Any, results: Any) -> Any:
            return lax.dynamic_update_index_in_dim(results, step(index), index, axis=0)

        return lax.fori_loop(0, count, write, self._jax.numpy.zeros(shape, "float32"))

    def as_input(self, array: Any) -> Any:
        # JAX would narrow 64-bit ids to 32 bits, so they stay in numpy.
        return array

    def _resize(self, images: Any, size: Sequence[int]) -> Any:
        shape = (images.shape[0], *size, images.shape[3])
        return self._jax.image.resize(images, shape, "bilinear", antialias=False)


def _find_device(jax: Any) -> Device:
    device = jax.devices()[0]
    if device.platform == "cpu":
        return Device("CPU (JAX)")
    memory = (device.memory_stats() or {}).get("bytes_limit", ASSUMED_GPU_MEMORY_BYTES)
    return Device(f"{device.device_kind} (JAX)", memory)
