"""The builder of one function."""

from collections.abc import Callable, Sequence
from typing import Self, TypedDict, Unpack

from kiln.builder import _nodes as nodes
from kiln.builder import _values as values
from kiln.builder._block import Block, Place
from kiln.builder._operators import Effects
from kiln.builder._suites import BuildError, Scope, Suites
from kiln.builder._table import Node, current_site, text
from kiln.builder._tiles import Pipeline, PipelineOptions, TileScope, hint_nodes
from kiln.builder._values import Attributes, Buffer, Expr, Layout, Local, LoopVar, TypeLike, Value

_SERIAL, _PARALLEL, _VECTORIZED, _UNROLLED, _THREAD_BOUND = range(5)
_BREAK, _CONTINUE = range(2)


class LoopOptions(TypedDict, total=False):
    step: Value
    name: str
    attrs: Attributes


class Function(Effects):
    """Takes parameters and statements inside its `with`, and is finished when that ends.

    A call or an operator with an effect happens where it is written. If its result is used, it
    happens at each use instead.
    """

    def __init__(
        self,
        name: str,
        *,
        returns: TypeLike | None = None,
        private: bool = False,
        attrs: Attributes | None = None,
    ) -> None:
        self.name = text(name)
        self._site = current_site()
        self._returns = "" if returns is None else values.type_name(returns)
        self._is_private = bool(private)
        self._annotations = values.annotation_nodes(attrs)
        self._parameters: list[Node] = []
        self._suites = Suites(name)
        self._is_begun = False
        self._node: Node | None = None
        # The last `if_`, with its condition and body.
        self._branch: tuple[Node, Node, Node] | None = None

    def __enter__(self) -> Self:
        if self._is_begun:
            raise self._suites.error("it is entered twice")
        self._is_begun = True
        self._suites.open.append([])
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        suites = self._suites
        body, unclosed = suites.close(), len(suites.open)
        suites.open.clear()
        if error_type is not None:
            return
        if unclosed:
            raise suites.error("a scope is still open at its end")
        if suites.unentered:
            raise suites.error(f"the scope from {suites.unentered[0]._site} needs a `with`")
        self._node = nodes.Function(
            name=self.name,
            is_private=self._is_private,
            parameters=self._parameters,
            annotations=self._annotations,
            body=body,
            dtype=self._returns,
        )
        self._node.site = self._site

    # Parameters, in order.

    def tensor(
        self, name: str, shape: Sequence[Value], dtype: TypeLike, **layout: Unpack[Layout]
    ) -> Buffer:
        """A parameter that is a buffer."""
        buffer = Buffer(self._suites, name, shape, dtype, **layout)
        self._parameters.append(buffer._node)
        return buffer

    def scalar(self, name: str, dtype: TypeLike) -> Expr:
        """A parameter that is a number, a vector or a pointer."""
        return self.parameter(values.symbol(name, dtype))

    def parameter(self, symbol: Expr) -> Expr:
        """Makes a parameter of a symbol, which the shapes of earlier ones may have used."""
        self._suites.innermost()
        self._parameters.append(values.value_node(symbol))
        return symbol

    # Declarations, which last to the end of their scope.

    def let(self, name: str, value: Value) -> Expr:
        """Evaluates `value` here, once."""
        node = values.value_node(value)
        var = nodes.Var(name=name, dtype=node)
        self._suites.add(nodes.Let(value=node, var=var))
        return Expr(var)

    def local(self, name: str, value: Value | None = None, dtype: TypeLike | None = None) -> Local:
        """A mutable variable, whose type is `dtype` or else that of its first value."""
        if value is None and dtype is None:
            raise self._suites.error(f"the local '{name}' needs a value or a dtype")
        typed_by = values.value_node(value) if dtype is None else values.type_name(dtype)
        local = Local(self._suites, name, typed_by)
        if value is not None:
            local.value = value
        return local

    def alloc_tensor(
        self, name: str, shape: Sequence[Value], dtype: TypeLike, **layout: Unpack[Layout]
    ) -> Buffer:
        """New storage, which is not initialised."""
        buffer = Buffer(self._suites, name, shape, dtype, **layout)
        self._suites.add(nodes.Allocate(buffer=buffer._node))
        return buffer

    def alloc_workspace(self, size: Value) -> Expr:
        """A pointer to that many new bytes."""
        return self.alloc_tensor("workspace", [size], "uint8").data

    def decl_tensor(
        self,
        name: str,
        pointer: Expr,
        shape: Sequence[Value],
        dtype: TypeLike,
        **layout: Unpack[Layout],
    ) -> Buffer:
        """A view of the storage that starts at `pointer`."""
        buffer = Buffer(self._suites, name, shape, dtype, **layout)
        self._suites.add(nodes.View(pointer=values.value_node(pointer), buffer=buffer._node))
        return buffer

    def match(
        self,
        name: str,
        source: Place,
        shape: Sequence[Value],
        dtype: TypeLike,
        **layout: Unpack[Layout],
    ) -> Buffer:
        """Another name for a region, less any leading extents of 1. It defines new symbols."""
        buffer = Buffer(self._suites, name, shape, dtype, **layout)
        self._suites.add(nodes.Match(source=values.operand_node(source), buffer=buffer._node))
        return buffer

    # Loops. Their bounds are a stop, or a start and a stop.

    def serial(self, *bounds: Value, **options: Unpack[LoopOptions]) -> Scope[LoopVar]:
        return self._loop(_SERIAL, bounds, options)

    def parallel(self, *bounds: Value, **options: Unpack[LoopOptions]) -> Scope[LoopVar]:
        return self._loop(_PARALLEL, bounds, options)

    def vectorized(self, *bounds: Value, **options: Unpack[LoopOptions]) -> Scope[LoopVar]:
        return self._loop(_VECTORIZED, bounds, options)

    def unroll(self, *bounds: Value, **options: Unpack[LoopOptions]) -> Scope[LoopVar]:
        return self._loop(_UNROLLED, bounds, options)

    def launch_thread(
        self, thread: str, *bounds: Value, **options: Unpack[LoopOptions]
    ) -> Scope[LoopVar]:
        """A loop that is bound to a GPU's threads, such as "threadIdx.x"."""
        return self._loop(_THREAD_BOUND, bounds, options, text(thread))

    def grid(self, *extents: Value) -> Scope[tuple[LoopVar, ...]]:
        """Nested serial loops, outermost first."""
        loops = tuple(LoopVar(f"i{d}", values.range_node(n)) for d, n in enumerate(extents))

        def close(body: Node) -> Node:
            for i in reversed(loops):
                body = nodes.For(
                    loop_kind=_SERIAL, begin=i._range, extent=i._range, var=i._node, body=body
                )
            return body

        return Scope(self._suites, loops, close)

    def while_(self, condition: Value) -> Scope[None]:
        """A loop that evaluates `condition` before each step."""
        node = values.value_node(condition)
        return Scope(self._suites, None, lambda body: nodes.While(condition=node, body=body))

    def break_(self) -> None:
        self._suites.add(nodes.Jump(jump_kind=_BREAK))

    def continue_(self) -> None:
        self._suites.add(nodes.Jump(jump_kind=_CONTINUE))

    # Native GPU kernels.

    def device_entry(
        self,
        grid: Sequence[Value],
        block: Sequence[Value],
        *,
        cluster: Sequence[Value] = (),
        dynamic_smem_bytes: Value | None = None,
    ) -> Scope[None]:
        """Every thread of a grid runs the statements inside it. Extents are x first."""

        def padded(extents: Sequence[Value]) -> list[Node]:
            if len(extents) > 3:
                raise self._suites.error("a grid, a block or a cluster has at most three extents")
            return values.value_nodes([*extents, 1, 1, 1][:3])

        extents, clusters = padded(grid) + padded(block), padded(cluster) if cluster else []
        size = values.optional_node(dynamic_smem_bytes)

        def close(body: Node) -> Node:
            return nodes.Launch(extents=extents, cluster=clusters, shared_bytes=size, body=body)

        return Scope(self._suites, None, close)

    def gpu_thread_allreduce(
        self,
        combine: Callable[..., Sequence[Value]],
        operands: Sequence[Value],
        destinations: Sequence[Buffer],
        ids: Sequence[Value],
    ) -> None:
        """Combines `operands` across the threads that differ only in `ids`.

        `combine` takes one side's partial results and then the other's. Each result goes to the
        first element of a destination, whose type it must have.
        """
        partials = [
            values.apply("gpu_partial_result", number, result=destination.dtype)
            for number, destination in enumerate([*destinations, *destinations])
        ]
        pointers = [values.apply("address_of", destination) for destination in destinations]
        self.gpu_reduce_threads(len(operands), *combine(*partials), *operands, *pointers, *ids)

    # Tiles. The primitives, and the steps of a pipeline, are generated.

    def compose_op(self, **hints: values.Operand | None) -> Scope[None]:
        """The tile calls inside it may be fused."""
        listed = hint_nodes(hints)
        return Scope(self._suites, None, lambda body: nodes.Compose(hints=listed, body=body))

    def alloc_pipeline(
        self, thread_scope: TileScope, **options: Unpack[PipelineOptions]
    ) -> Pipeline:
        """Orders a producer and a consumer of stages, to the end of this scope."""
        pipeline = Pipeline(nodes.Pipeline, thread_scope, **options)
        self._add(pipeline._declaration)
        return pipeline

    def alloc_copy_pipeline(
        self, thread_scope: TileScope, **options: Unpack[PipelineOptions]
    ) -> Pipeline:
        """A pipeline whose stages are filled by `pipeline_copy`."""
        pipeline = Pipeline(nodes.CopyPipeline, thread_scope, **options)
        self._add(pipeline._declaration)
        return pipeline

    # Other statements.

    def if_(self, condition: Value) -> Scope[None]:
        node = values.value_node(condition)

        def close(body: Node) -> Node:
            self._branch = (nodes.If(condition=node, then_body=body), node, body)
            return self._branch[0]

        return Scope(self._suites, None, close)

    def else_(self) -> Scope[None]:
        """The other branch of the `if_` that has just ended."""
        suite = self._suites.innermost()
        if self._branch is None or self._branch[0] not in suite[-1:]:
            raise self._suites.error("else_ must come straight after an if_")
        branch, condition, then_body = self._branch

        def close(body: Node) -> None:
            both = nodes.If(condition=condition, then_body=then_body, else_body=body)
            branch.fields = both.fields

        self._branch = None
        return Scope(self._suites, None, close)

    def block(self, name: str = "", attrs: Attributes | None = None) -> Scope[Block]:
        block = Block(self._suites, name, attrs)
        return Scope(self._suites, block, block._close)

    def attr(self, attrs: Attributes) -> Scope[None]:
        """Annotates the statements inside it."""
        listed = values.annotation_nodes(attrs)
        return Scope(self._suites, None, lambda b: nodes.Annotated(annotations=listed, body=b))

    def scope(self) -> Scope[None]:
        """Ends the declarations inside it."""
        return Scope(self._suites, None, lambda body: body)

    def assert_(self, condition: Value, message: str = "") -> None:
        """Fails the launch unless `condition` holds."""
        self._suites.add(nodes.Assert(condition=values.value_node(condition), message=message))

    def evaluate(self, value: Value) -> None:
        """Evaluates `value`, and discards it."""
        self._suites.add(nodes.Evaluate(value=values.value_node(value)))

    def return_(self, value: Value | None = None) -> None:
        if value is not None and self._returns:
            value = values.apply("Cast", value, result=self._returns)
        self._suites.add(nodes.Return(value=values.optional_node(value)))

    def call(self, callee: "Function", *args: Value | Place) -> Expr:
        """Calls a finished function. A buffer parameter takes a buffer, a region or a pointer."""
        listed = list(map(values.operand_node, args))
        return self._perform(Expr(nodes.Invoke(callee=finished_node(callee), args=listed)))

    def _add(self, statement: Node) -> None:
        self._suites.add(statement)

    def _perform(self, effect: Expr) -> Expr:
        self._add(effect._node)
        return effect

    def _loop(
        self, kind: int, bounds: Sequence[Value], options: LoopOptions, thread: str = ""
    ) -> Scope[LoopVar]:
        if len(bounds) not in (1, 2) or options.keys() - LoopOptions.__optional_keys__:
            raise TypeError("a loop takes [start,] stop, and by keyword step, name and attrs")
        i = LoopVar(options.get("name", "i"), values.range_node(*bounds))
        step = values.optional_node(options.get("step"))
        annotations = values.annotation_nodes(options.get("attrs"))

        def close(body: Node) -> Node:
            return nodes.For(
                loop_kind=kind,
                begin=i._range,
                extent=i._range,
                step=step,
                thread=thread,
                annotations=annotations,
                var=i._node,
                body=body,
            )

        return Scope(self._suites, i, close)


def finished_node(function: object) -> Node:
    if not isinstance(function, Function):
        raise TypeError(f"expected a Function, not {type(function).__name__}")
    if function._node is None:
        raise BuildError(f"the function '{function.name}' is used before its `with` has ended")
    return function._node
