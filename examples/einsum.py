"""A compiler from einsum notation, with Kiln as its back end."""

import functools
import operator

import numpy as np

import kiln
from kiln import builder as kb


def einsum(notation: str) -> kb.Function:
    """A kernel for any sizes, which takes the inputs and then the output."""
    left, kept = notation.split("->")
    terms = left.split(",")
    letters = [*kept, *sorted(set("".join(terms)) - set(kept))]
    size = {letter: kb.symbol(letter) for letter in letters}

    with kb.Function("einsum", attrs={"tirx.noalias": True}) as f:
        *inputs, output = [
            f.tensor(f"x{position}", [size[letter] for letter in term], kb.float32)
            for position, term in enumerate([*terms, kept])
        ]
        with f.grid(*size.values()) as loops, f.block("step") as block:
            axis = {
                letter: block.spatial(loop) if letter in kept else block.reduce(loop)
                for letter, loop in zip(letters, loops, strict=True)
            }

            def at(term: str) -> tuple[kb.Expr, ...]:
                return tuple(axis[letter] for letter in term)

            factors = [x[at(term)] for x, term in zip(inputs, terms, strict=True)]
            with block.init():
                output[at(kept)] = 0
            output[at(kept)] += functools.reduce(operator.mul, factors)
    return f


def main() -> None:
    notation = "bqd,bkd->bqk"
    queries, keys = np.random.default_rng(0).random((2, 4, 32, 16), dtype=np.float32)
    scores = np.empty((4, 32, 32), np.float32)
    built = kb.Module(einsum(notation))
    with kiln.connect() as client:
        print(client.show(built))
        client.compile(built)["einsum"](queries, keys, scores)
    np.testing.assert_allclose(scores, np.einsum(notation, queries, keys), rtol=1e-5)
    print(f"{notation} matches NumPy")


if __name__ == "__main__":
    main()
