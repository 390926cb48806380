"""The decoder of `gpt` on a GPU: each of gpt_decoder.py's two operations as one Triton kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from beamplan_ros.models.gpt import NORM_EPSILON
from beamplan_ros.models.gpt_decoder import Dense, FixedShapeDecoder

# The rows of one program. One token of each beam is so little work that only small tiles spread it
# over a GPU's multiprocessors.
_SMALL_TILE, _LARGE_TILE, _MANY_ROWS = 4, 32, 2048
_ELEMENTS_AT_ONCE = 4096  # Of keys, values or weights, so that they stay in a program's registers.
_LEAST_INNER = 16  # Of a matrix product in Triton.


@triton.jit
def _normed(
    hidden: tl.tensor, inside: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr
) -> tl.tensor:
    """A layer norm of what is `inside`. The rest is padding."""
    mean = tl.sum(tl.where(inside, hidden, 0.0), 1, keep_dims=True) / WIDTH
    centred = tl.where(inside, hidden - mean, 0.0)
    return centred / tl.sqrt(tl.sum(centred * centred, 1, keep_dims=True) / WIDTH + EPSILON)


@triton.jit
def _product(
    left: tl.tensor,
    weight: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> tl.tensor:
    """Multiply by the chosen `inputs` and `outputs` of a weight [INPUTS, OUTPUTS]."""
    down, across = inputs[:, None], outputs[None, :]
    right = tl.load(weight + down * OUTPUTS + across, (down < INPUTS) & (across < OUTPUTS), 0.0)
    # Triton's default is TF32, which has three digits.
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit(do_not_specialize=["rows"])
def feed_forward_kernel(
    hidden: tl.tensor,
    up: tl.tensor,
    up_bias: tl.tensor,
    down: tl.tensor,
    down_bias: tl.tensor,
    qkv: tl.tensor,
    qkv_bias: tl.tensor,
    pool: tl.tensor,
    rows: int,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    TILE: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """One program takes a tile of tokens, whose wide activations never reach memory."""
    row = (tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE))[:, None]
    lane = tl.arange(0, PADDED)
    places, inside = hidden + row * WIDTH + lane[None, :], (row < rows) & (lane < WIDTH)[None, :]
    sums = tl.load(places, inside, 0.0)
    normed = _normed(sums, inside, WIDTH, EPSILON)
    for first in range(0, 4 * WIDTH, AT_ONCE):
        unit = first + tl.arange(0, AT_ONCE)
        wide = _product(normed, up, lane, unit, WIDTH, 4 * WIDTH)
        wide += tl.load(up_bias + unit, unit < 4 * WIDTH, 0.0)[None, :]
        wide *= (1 + tl.erf(wide * 0.7071067811865476)) / 2
        sums += _product(wide, down, unit, lane, 4 * WIDTH, WIDTH)
    sums += tl.load(down_bias + lane, lane < WIDTH, 0.0)[None, :]
    tl.store(places, sums, inside)
    if pool is not None:
        normed = _normed(sums, inside, WIDTH, EPSILON)
        for first in range(0, 3 * WIDTH, AT_ONCE):
            unit = first + tl.arange(0, AT_ONCE)
            found = _product(normed, qkv, lane, unit, WIDTH, 3 * WIDTH)
            found += tl.load(qkv_bias + unit, unit < 3 * WIDTH, 0.0)[None, :]
            is_stored = (row < rows) & (unit < 3 * WIDTH)[None, :]
            tl.store(pool + row * (3 * WIDTH) + unit[None, :], found, is_stored)


@triton.jit(do_not_specialize=["rows", "first_asking", "stride"])
def attention_kernel(
    hidden: tl.tensor,
    pool: tl.tensor,
    places: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    rows: int,
    first_asking: int,
    stride: int,
    ROW_STRIDE: tl.constexpr,
    ROOM: tl.constexpr,
    WIDTH: tl.constexpr,
    HEADS: tl.constexpr,
    PADDED_HEADS: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """One program takes one token. Its tensors are [positions or outputs, heads, head size]."""
    token = tl.program_id(0).to(tl.int64)
    own, places = first_asking + token // rows, places + token % rows * ROW_STRIDE
    head, part = tl.arange(0, PADDED_HEADS)[None, :, None], tl.arange(0, PADDED_SIZE)[None, None, :]
    lane, is_lane = head * (WIDTH // HEADS) + part, (head < HEADS) & (part < WIDTH // HEADS)
    counting = tl.arange(0, AT_ONCE)[:, None, None]
    own_entry = tl.load(places + own) + own * stride
    query = tl.load(pool + own_entry * (3 * WIDTH) + lane, is_lane, 0.0).to(tl.float32)

    # The softmax is summed as it goes, relative to the highest score so far.
    highest = tl.full((1, PADDED_HEADS, 1), float("-inf"), tl.float32)
    total = tl.zeros((1, PADDED_HEADS, 1), tl.float32)
    attended = tl.zeros((1, PADDED_HEADS, PADDED_SIZE), tl.float32)
    for first in range(0, ROOM, AT_ONCE):
        if first <= own:
            position = first + counting
            is_seen = position <= own
            entry = tl.load(places + position, is_seen, 0) + position * stride
            keys = pool + entry * (3 * WIDTH) + WIDTH + lane
            key = tl.load(keys, is_seen & is_lane, 0.0).to(tl.float32)
            value = tl.load(keys + WIDTH, is_seen & is_lane, 0.0).to(tl.float32)
            scores = tl.where(is_seen, tl.sum(query * key, 2, keep_dims=True), float("-inf"))
            higher = tl.maximum(highest, tl.max(scores, 0, keep_dims=True))
            weights, kept = tl.exp(scores - higher), tl.exp(highest - higher)
            total = total * kept + tl.sum(weights, 0, keep_dims=True)
            attended = attended * kept + tl.sum(weights * value, 0, keep_dims=True)
            highest = higher
    attended /= total

    for first in range(0, WIDTH, AT_ONCE):
        is_read = (first + counting < WIDTH) & is_lane
        weights = tl.load(weight + lane * WIDTH + first + counting, is_read, 0.0).to(tl.float32)
        column = first + tl.arange(0, AT_ONCE)
        outputs, inside = hidden + token * WIDTH + column, column < WIDTH
        added = tl.sum(tl.sum(weights * attended, 2), 1) + tl.load(bias + column, inside, 0.0)
        tl.store(outputs, tl.load(outputs, inside, 0.0) + added, inside)


class TritonDecoder(FixedShapeDecoder):
    def _feed_forward(
        self, hidden: Tensor, up: Dense, down: Dense, following: tuple[Dense, Tensor] | None
    ) -> None:
        (rows, width), (qkv, pool) = hidden.shape, following or ((None, None), None)
        padded = max(triton.next_power_of_2(width), _LEAST_INNER)
        tile = _SMALL_TILE if rows < _MANY_ROWS else _LARGE_TILE
        sizes = width, padded, tile, max(_ELEMENTS_AT_ONCE // max(padded, 64), _LEAST_INNER)
        with torch.cuda.device_of(hidden):
            feed_forward_kernel[(triton.cdiv(rows, tile),)](
                hidden, *up, *down, *qkv, pool, rows, NORM_EPSILON, *sizes
            )

    def _attend(
        self, hidden: Tensor, pool: Tensor, places: Tensor, stride: int, out: Dense
    ) -> None:
        (rows, length), width, heads = places.shape, hidden.shape[1], self._model.head_count
        padded = triton.next_power_of_2(heads), triton.next_power_of_2(width // heads)
        at_once = max(_ELEMENTS_AT_ONCE // padded[0] // padded[1], 1)
        at_once = min(at_once, triton.next_power_of_2(self._room))
        counts = rows, length - len(hidden) // rows, stride
        sizes = 2 * self._room, self._room, width, heads, *padded, at_once
        with torch.cuda.device_of(hidden):
            attention_kernel[(len(hidden),)](hidden, pool, places, *out, *counts, *sizes)
