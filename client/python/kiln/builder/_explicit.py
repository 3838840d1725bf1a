"""Operators whose builders are written by hand. None is generated for these."""

from collections.abc import Sequence

from kiln.builder._values import Expr, Value, apply


def Shuffle(vectors: Sequence[Value], picks: Sequence[int]) -> Expr:
    """Joins the vectors, and gives the lanes that `picks` names. One pick gives a scalar."""
    # In a list, a bare float would be a float64, as it is in an attribute.
    joined = vectors[0] if len(vectors) == 1 else apply("vector_combine", *vectors)
    return apply("Shuffle", joined, picks)
