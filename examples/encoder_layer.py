"""A transformer encoder layer at all-MiniLM-L6-v2's sizes, as fused kernels with no schedule.

There are 384 features, in 12 heads of 32, and 1536 in the feed-forward block. demo.py runs it.
"""

from __future__ import annotations

from typing import TypeVar

from tvm.script import ir as I
from tvm.script import tirx as T

tokens = TypeVar("tokens")


@I.ir_module
class EncoderLayer:
    @T.prim_func(s_tir=True)
    def linear(
        x: T.Buffer((tokens, 384), "float32"),
        weight: T.Buffer((384, 384), "float32"),
        bias: T.Buffer((384,), "float32"),
        out: T.Buffer((tokens, 384), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        product = T.sblock_alloc_buffer((tokens, 384))
        for i, j, k in T.grid(tokens, 384, 384):
            with T.sblock("matmul"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    product[vi, vj] = T.float32(0.0)
                product[vi, vj] = product[vi, vj] + x[vi, vk] * weight[vk, vj]
        for i, j in T.grid(tokens, 384):
            with T.sblock("add"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = product[vi, vj] + bias[vj]

    @T.prim_func(s_tir=True)
    def split_heads(
        x: T.Buffer((tokens, 384), "float32"),
        out: T.Buffer((12, tokens, 32), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for h, i, d in T.grid(12, tokens, 32):
            with T.sblock("transpose"):
                vh, vi, vd = T.axis.remap("SSS", [h, i, d])
                out[vh, vi, vd] = x[vi, vh * 32 + vd]

    @T.prim_func(s_tir=True)
    def attention_scores(
        query: T.Buffer((12, tokens, 32), "float32"),
        key: T.Buffer((12, tokens, 32), "float32"),
        out: T.Buffer((12, tokens, tokens), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        product = T.sblock_alloc_buffer((12, tokens, tokens))
        for h, i, j, k in T.grid(12, tokens, tokens, 32):
            with T.sblock("matmul"):
                vh, vi, vj, vk = T.axis.remap("SSSR", [h, i, j, k])
                with T.init():
                    product[vh, vi, vj] = T.float32(0.0)
                product[vh, vi, vj] = product[vh, vi, vj] + query[vh, vi, vk] * key[vh, vj, vk]
        for h, i, j in T.grid(12, tokens, tokens):
            with T.sblock("scale"):
                vh, vi, vj = T.axis.remap("SSS", [h, i, j])
                out[vh, vi, vj] = product[vh, vi, vj] * T.float32(0.17677669529663687)

    @T.prim_func(s_tir=True)
    def softmax(
        x: T.Buffer((12, tokens, tokens), "float32"),
        out: T.Buffer((12, tokens, tokens), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        peak = T.sblock_alloc_buffer((12, tokens))
        powers = T.sblock_alloc_buffer((12, tokens, tokens))
        total = T.sblock_alloc_buffer((12, tokens))
        for h, i, k in T.grid(12, tokens, tokens):
            with T.sblock("max"):
                vh, vi, vk = T.axis.remap("SSR", [h, i, k])
                with T.init():
                    peak[vh, vi] = T.float32(-3.4028234663852886e38)
                peak[vh, vi] = T.max(peak[vh, vi], x[vh, vi, vk])
        for h, i, j in T.grid(12, tokens, tokens):
            with T.sblock("exp"):
                vh, vi, vj = T.axis.remap("SSS", [h, i, j])
                powers[vh, vi, vj] = T.exp(x[vh, vi, vj] - peak[vh, vi])
        for h, i, k in T.grid(12, tokens, tokens):
            with T.sblock("sum"):
                vh, vi, vk = T.axis.remap("SSR", [h, i, k])
                with T.init():
                    total[vh, vi] = T.float32(0.0)
                total[vh, vi] = total[vh, vi] + powers[vh, vi, vk]
        for h, i, j in T.grid(12, tokens, tokens):
            with T.sblock("divide"):
                vh, vi, vj = T.axis.remap("SSS", [h, i, j])
                out[vh, vi, vj] = powers[vh, vi, vj] / total[vh, vi]

    @T.prim_func(s_tir=True)
    def attend(
        shares: T.Buffer((12, tokens, tokens), "float32"),
        value: T.Buffer((12, tokens, 32), "float32"),
        out: T.Buffer((12, tokens, 32), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for h, i, d, k in T.grid(12, tokens, 32, tokens):
            with T.sblock("matmul"):
                vh, vi, vd, vk = T.axis.remap("SSSR", [h, i, d, k])
                with T.init():
                    out[vh, vi, vd] = T.float32(0.0)
                out[vh, vi, vd] = out[vh, vi, vd] + shares[vh, vi, vk] * value[vh, vk, vd]

    @T.prim_func(s_tir=True)
    def merge_heads(
        x: T.Buffer((12, tokens, 32), "float32"),
        out: T.Buffer((tokens, 384), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for i, j in T.grid(tokens, 384):
            with T.sblock("transpose"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = x[vj // 32, vi, vj % 32]

    @T.prim_func(s_tir=True)
    def linear_residual(
        x: T.Buffer((tokens, 384), "float32"),
        weight: T.Buffer((384, 384), "float32"),
        bias: T.Buffer((384,), "float32"),
        residual: T.Buffer((tokens, 384), "float32"),
        out: T.Buffer((tokens, 384), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        product = T.sblock_alloc_buffer((tokens, 384))
        for i, j, k in T.grid(tokens, 384, 384):
            with T.sblock("matmul"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    product[vi, vj] = T.float32(0.0)
                product[vi, vj] = product[vi, vj] + x[vi, vk] * weight[vk, vj]
        for i, j in T.grid(tokens, 384):
            with T.sblock("add"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = product[vi, vj] + bias[vj] + residual[vi, vj]

    @T.prim_func(s_tir=True)
    def layer_norm(
        x: T.Buffer((tokens, 384), "float32"),
        scale: T.Buffer((384,), "float32"),
        shift: T.Buffer((384,), "float32"),
        out: T.Buffer((tokens, 384), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        total = T.sblock_alloc_buffer((tokens,))
        centred = T.sblock_alloc_buffer((tokens, 384))
        squares = T.sblock_alloc_buffer((tokens,))
        factor = T.sblock_alloc_buffer((tokens,))
        for i, k in T.grid(tokens, 384):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    total[vi] = T.float32(0.0)
                total[vi] = total[vi] + x[vi, vk]
        for i, j in T.grid(tokens, 384):
            with T.sblock("centre"):
                vi, vj = T.axis.remap("SS", [i, j])
                centred[vi, vj] = x[vi, vj] - total[vi] / T.float32(384.0)
        for i, k in T.grid(tokens, 384):
            with T.sblock("sum_squares"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    squares[vi] = T.float32(0.0)
                squares[vi] = squares[vi] + centred[vi, vk] * centred[vi, vk]
        for i in range(tokens):
            with T.sblock("rsqrt"):
                vi = T.axis.spatial(tokens, i)
                factor[vi] = T.rsqrt(squares[vi] / T.float32(384.0) + T.float32(1e-12))
        for i, j in T.grid(tokens, 384):
            with T.sblock("normalise"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = centred[vi, vj] * factor[vi] * scale[vj] + shift[vj]

    @T.prim_func(s_tir=True)
    def expand_gelu(
        x: T.Buffer((tokens, 384), "float32"),
        weight: T.Buffer((384, 1536), "float32"),
        bias: T.Buffer((1536,), "float32"),
        out: T.Buffer((tokens, 1536), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        product = T.sblock_alloc_buffer((tokens, 1536))
        y = T.sblock_alloc_buffer((tokens, 1536))
        gate = T.sblock_alloc_buffer((tokens, 1536))
        for i, j, k in T.grid(tokens, 1536, 384):
            with T.sblock("matmul"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    product[vi, vj] = T.float32(0.0)
                product[vi, vj] = product[vi, vj] + x[vi, vk] * weight[vk, vj]
        for i, j in T.grid(tokens, 1536):
            with T.sblock("add"):
                vi, vj = T.axis.remap("SS", [i, j])
                y[vi, vj] = product[vi, vj] + bias[vj]
        for i, j in T.grid(tokens, 1536):
            with T.sblock("tanh"):
                vi, vj = T.axis.remap("SS", [i, j])
                gate[vi, vj] = T.tanh(
                    y[vi, vj]
                    * (T.float32(0.7978845608) + T.float32(0.0356774081) * y[vi, vj] * y[vi, vj])
                )
        for i, j in T.grid(tokens, 1536):
            with T.sblock("multiply"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = T.float32(0.5) * y[vi, vj] * (T.float32(1.0) + gate[vi, vj])

    @T.prim_func(s_tir=True)
    def contract_residual(
        x: T.Buffer((tokens, 1536), "float32"),
        weight: T.Buffer((1536, 384), "float32"),
        bias: T.Buffer((384,), "float32"),
        residual: T.Buffer((tokens, 384), "float32"),
        out: T.Buffer((tokens, 384), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        product = T.sblock_alloc_buffer((tokens, 384))
        for i, j, k in T.grid(tokens, 384, 1536):
            with T.sblock("matmul"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    product[vi, vj] = T.float32(0.0)
                product[vi, vj] = product[vi, vj] + x[vi, vk] * weight[vk, vj]
        for i, j in T.grid(tokens, 384):
            with T.sblock("add"):
                vi, vj = T.axis.remap("SS", [i, j])
                out[vi, vj] = product[vi, vj] + bias[vj] + residual[vi, vj]
