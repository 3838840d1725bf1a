"""Which calls of a compose_op share a pass, on the simulator."""

from tile_runs import FRAGMENT, ROWS, Ran, numbers, spread, zeros


def test_composed_calls_share_one_pass(client):
    a, b, sums = numbers(8, 64), zeros(8, 64), zeros(8)
    body = """
        T.thread_id([64])
        x = T.alloc_shared((8, 64), "float32")
        with Tx.compose_op():
            Tx.cta.copy(x, A)
            Tx.cta.mul(x, x, x)
            Tx.cta.add(B, x, A)
            Tx.cta.sum(Sums, B)
    """
    ran = Ran(client, body, A=a, B=b, Sums=sums)
    assert (b == a * a + a).all()
    assert (sums == b.sum(1)).all()
    assert ran.show("tiles").count("fused: shuffle") == 4
    assert ran.barriers() == 1


def test_composed_calls_that_cannot_share_a_pass_run_in_order(client):
    a, b = numbers(64, 8), zeros(64, 8)
    body = f"""
        T.thread_id([128])
        x = T.alloc_shared((64, 8), "float32")
        held = {spread((64, 1), ROWS)}
        with Tx.compose_op():
            Tx.cta.copy(x, A)
            Tx.cta.sub(B, x, x[0:1, :])
            Tx.cta.copy(held, B[:, 0:1])
            Tx.cta.add(B[:, 0:1], held, held)
            Tx.cta.add(A, A, B[:, 0:1])
    """
    wanted = a - a[0]
    wanted[:, 0] *= 2
    before = a.copy()
    ran = Ran(client, body, A=a, B=b)
    assert (b == wanted).all()
    assert (a == before + wanted[:, :1]).all()
    assert "fused" not in ran.show("tiles")


def test_a_composed_call_may_use_registers_and_memory_at_once(client):
    a, b = numbers(64, 16), zeros(64, 16)
    body = f"""
        T.thread_id([128])
        x = {spread((64, 16), FRAGMENT(16))}
        with Tx.compose_op():
            Tx.cta.mul(x, A, A)
            Tx.cta.copy(B, x)
            Tx.cta.sub(x, B, A)
            Tx.cta.copy(A, x)
    """
    squares = a * a
    wanted = squares - a
    ran = Ran(client, body, A=a, B=b)
    assert (b == squares).all()
    assert (a == wanted).all()
    assert ran.show("tiles").count("fused: vector") == 4
    assert ran.stays_in_registers()


def test_compose_op_ignores_its_hints_and_may_be_nested(client):
    a, peaks = numbers(8, 32), zeros(8, 1)
    wanted = a - a.max(1, keepdims=True)
    body = """
        T.thread_id([64])
        with Tx.compose_op(dispatch="fused"):
            Tx.cta.max(Peaks, A)
            Tx.cta.sub(A, A, Peaks)
            with Tx.compose_op():
                Tx.cta.sum(Peaks, A)
    """
    Ran(client, body, A=a, Peaks=peaks)
    assert (a == wanted).all()
    assert (peaks == wanted.sum(1, keepdims=True)).all()
