"""resnet and gpt written by hand in JAX, as a floor for the time to the first step."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workloads import GPT_BLOCKS, RESNET, WORKLOADS, main

New = Callable[..., jax.Array]  # gives the next param, of the shape that it is called with


def normalized(new: New, x: jax.Array, filters: int, size: int, stride: int = 1) -> jax.Array:
    kernel, padding = new(size, size, x.shape[-1], filters), [(size // 2, size // 2)] * 2
    x = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return scaled(new, x, (0, 1, 2))


def scaled(new: New, x: jax.Array, axis: Any = -1) -> jax.Array:
    return jax.nn.standardize(x, axis) * (1 + new(x.shape[-1])) + new(x.shape[-1])


def dense(new: New, x: jax.Array, units: int) -> jax.Array:
    return x @ new(x.shape[-1], units) + new(units)


def resnet(new: New, x: jax.Array) -> jax.Array:
    x = jax.nn.relu(normalized(new, x, 16, 3))
    for filters, stride in RESNET:
        shortcut = normalized(new, x, filters, 1, stride) if stride > 1 else x
        x = jax.nn.relu(normalized(new, x, filters, 3, stride))
        x = jax.nn.relu(normalized(new, x, filters, 3) + shortcut)
    return dense(new, x.mean((1, 2)), 10)


def gpt(new: New, tokens: jax.Array) -> jax.Array:
    x = new(256, 192)[tokens] + new(128, 192)
    for _ in range(GPT_BLOCKS):
        heads = dense(new, scaled(new, x), 3 * 192).reshape(*x.shape[:2], 3 * 6, 32)
        attended = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2), is_causal=True)
        x += dense(new, attended.reshape(x.shape), 192)
        x += dense(new, jax.nn.gelu(dense(new, scaled(new, x), 768), approximate=False), 192)
    return dense(new, scaled(new, x), 256)


def prepare(name: str, fields: dict[str, Any], options: argparse.Namespace) -> tuple[Any, Any]:
    forward, batch = {"resnet": resnet, "gpt": gpt}[name], WORKLOADS[name].batch
    rng, params = np.random.default_rng(0), []

    def draw(*shape: int) -> Any:
        params.append(0.05 * rng.standard_normal(shape, "float32"))
        return jnp.asarray(params[-1])

    def cost(params: list, x: jax.Array, y: jax.Array) -> jax.Array:
        remaining = iter(params)
        logits = forward(lambda *shape: next(remaining), x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()

    @jax.jit
    def step(state: tuple, x: jax.Array, y: jax.Array) -> tuple:
        count, params, means, squares = state
        gradients, count = jax.grad(cost)(params, x, y), count + 1
        means = jax.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda square, g: 0.999 * square + 0.001 * g * g, squares, gradients)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        params = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8), params, means, squares)
        return count, params, means, squares

    jax.eval_shape(lambda x: forward(draw, x), fields["x"][:batch])
    zeros = [np.zeros_like(param) for param in params]
    state = (np.float32(0), params, zeros, zeros)

    def epoch() -> None:
        nonlocal state
        for rows in rng.permutation(len(fields["y"])).reshape(-1, batch):
            state = step(state, fields["x"][rows], fields["y"][rows])
        jax.block_until_ready(state)

    return epoch, None


if __name__ == "__main__":
    main(prepare)
