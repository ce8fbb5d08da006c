"""Traces a JAX function of one row, and writes it as ONNX operators on a batch of rows.

Every value is flat, as [batch, entries]. Whatever only moves entries about is then one Gather,
whose indices come from running that very primitive on the entries' own numbers.
"""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from dyna_cpm.core.errors import UserError

OPSET, ML_OPSET, IR_VERSION = 17, 3, 8
ELEMENTWISE = {
    **{x: x.title() for x in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sign")},
    **{x: x.title() for x in ("exp", "log", "tanh", "sqrt")},
    **{"logistic": "Sigmoid", "and": "Min", "or": "Max"},
}
SPELLED_OUT = ("ne", "not", "convert_element_type", "select_n", "clamp", "rem", "rsqrt")
SPELLED_OUT += ("square", "integer_pow", "sinh", "asinh")
COMPARISONS = {
    **{"eq": "Equal", "lt": "Less", "gt": "Greater"},
    **{"le": "LessOrEqual", "ge": "GreaterOrEqual"},
}
REDUCTIONS = {
    **{"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"},
    **{"reduce_or": "ReduceMax", "reduce_and": "ReduceMin", "argmax": "ArgMax"},
}
MOVES = (
    "broadcast_in_dim",
    "transpose",
    "slice",
    "split",
    "concatenate",
    "stack",
    "unstack",
    "pad",
    "rev",
    "tile",
)
SAME = ("reshape", "squeeze", "copy", "copy_p", "stop_gradient", "device_put")


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """Of one row."""
    dtype: np.dtype


def stored(dtype: Any) -> np.dtype:
    """Truth values and whole numbers are all int64, for which every operator exists."""
    return np.dtype(dtype if np.dtype(dtype).kind == "f" else np.int64)


class Graph:
    def __init__(self):
        self._nodes, self._constants, self._inputs, self._outputs = [], {}, [], []

    def input(self, name: str, shape: tuple[int, ...], dtype: Any) -> Value:
        self._inputs.append(_declared(name, shape, dtype))
        flat = self._reshaped(name, [math.prod(shape)])
        return Value(self._cast(flat, dtype), shape, np.dtype(dtype))

    def optional_number(self, name: str) -> Value:
        """NaN where it is left out."""
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]))
        self._constants[name] = numpy_helper.from_array(np.full(1, np.nan, np.float32), name)
        zeros = self._batched(np.zeros((), np.float32))
        return Value(self._op("Add", zeros, self._reshaped(name, [1])), (), np.dtype(np.float32))

    def coded_input(self, name: str, codes: dict[str, int]) -> Value:
        """Text, as its code or else -1."""
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.STRING, ["N"]))
        table = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
        found = self._op("LabelEncoder", name, domain="ai.onnx.ml", default_int64=-1, **table)
        return Value(self._reshaped(found, [1]), (), np.dtype(np.int32))

    def output(self, name: str, value: Value) -> None:
        shaped = self._reshaped(self._cast(self._batched(value), np.float32), value.shape)
        self._nodes.append(helper.make_node("Identity", [shaped], [name]))
        self._outputs.append(_declared(name, value.shape, np.float32))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`arguments` and the result are pytrees of values."""
        leaves, tree = jax.tree.flatten(arguments, lambda x: isinstance(x, Value))
        kinds = [jax.dtypes.canonicalize_dtype(x.dtype) for x in leaves]
        leaves = [
            Value(self._cast(x.name, k), x.shape, k) for x, k in zip(leaves, kinds, strict=True)
        ]
        examples = tree.unflatten(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        results = self._inline(traced, leaves)
        results = [Value(self._batched(x), x.shape, x.dtype) for x in results]
        return jax.tree.structure(shapes).unflatten(results)

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        needed, nodes = {x.name for x in self._outputs}, []
        for node in reversed(self._nodes):
            if needed & set(node.output):
                needed.update(node.input)
                nodes.append(node)
        needed.update(x.name for x in self._inputs)
        constants = [x for x in self._constants.values() if x.name in needed]
        graph = helper.make_graph(nodes[::-1], "policy", self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        helper.set_model_props(model, metadata)
        return model

    def _inline(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        """What does not depend on a row is computed now, and stays a NumPy array."""
        jaxpr, consts = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments], strict=True))

        def read(variable: Any) -> Any:
            aval = variable.aval
            x = variable.val if isinstance(variable, Literal) else known[variable]
            if isinstance(x, Value):
                return Value(x.name, aval.shape, aval.dtype)
            return np.asarray(x, aval.dtype).reshape(aval.shape)

        for equation in jaxpr.eqns:
            inputs, params = list(map(read, equation.invars)), equation.params
            inner = params.get("jaxpr", params.get("call_jaxpr"))
            if inner is not None and params.get("length", 1) == 1:
                # A scan of one step is a call.
                results = self._inline(inner, inputs)
            elif not any(isinstance(x, Value) for x in inputs):
                results = _evaluate(equation, inputs)
            else:
                names = self._translate(equation, inputs)
                results = [Value(name, (), np.dtype(bool)) for name in names]
            known |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _translate(self, equation: Any, inputs: list[Any]) -> list[str]:
        kind, x, result = equation.primitive.name, inputs[0], equation.outvars[0].aval
        if kind in MOVES:
            return self._move(equation, inputs)
        if kind in SAME or (kind == "cummax" and math.prod(x.shape) == 1):
            return [value.name for value in inputs]
        if kind in ("gather", "dynamic_slice"):
            return [self._gather(equation, inputs)]
        if kind == "dot_general":
            name = self._product(equation, inputs)
        elif kind in REDUCTIONS:
            name = self._reduce(REDUCTIONS[kind], x, equation.params["axes"])
        elif kind not in (*ELEMENTWISE, *COMPARISONS, *SPELLED_OUT):
            raise UserError(f"The policy uses JAX's '{kind}', which export cannot write as ONNX.")
        else:
            operands = [self._broadcast(x, result.shape) for x in inputs]
            return [self._elementwise(equation, operands)]
        return [self._reshaped(name, [math.prod(result.shape)])]

    def _elementwise(self, equation: Any, operands: list[str]) -> str:
        kind, op, x = equation.primitive.name, self._op, operands[0]
        source, dtype = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
        zero, one, two = (self._constant(np.array(number, source)) for number in (0, 1, 2))
        if kind in ELEMENTWISE:
            return op(ELEMENTWISE[kind], *operands)
        if kind in COMPARISONS:
            return self._cast(op(COMPARISONS[kind], *operands), dtype)
        match kind:
            case "ne":
                return self._cast(op("Not", op("Equal", *operands)), dtype)
            case "not":
                return op("Sub", one, x)
            case "convert_element_type":
                return self._cast(
                    op("Not", op("Equal", x, zero)) if dtype == np.bool_ else x, dtype
                )
            case "select_n" if len(operands) == 3:
                return op("Where", op("Equal", x, zero), *operands[1:])
            case "clamp":
                return op("Min", op("Max", *operands[:2]), operands[2])
            case "rem":
                return op("Sub", x, op("Mul", op("Div", *operands), operands[1]))
            case "rsqrt":
                return op("Div", one, op("Sqrt", x))
            case "square":
                return op("Mul", x, x)
            case "integer_pow":
                return op("Pow", x, self._constant(np.array(equation.params["y"], source)))
            case "sinh":
                return op("Div", op("Sub", op("Exp", x), op("Exp", op("Neg", x))), two)
            case "asinh":
                # ONNX Runtime has no Asinh in double precision.
                root = op("Sqrt", op("Add", op("Mul", x, x), one))
                return op("Mul", op("Sign", x), op("Log", op("Add", op("Abs", x), root)))
        raise NotImplementedError(f"JAX's primitive '{kind}' has no translation to ONNX.")

    def _move(self, equation: Any, inputs: list[Any]) -> list[str]:
        ends = np.cumsum([math.prod(x.shape) for x in inputs])
        numbered = [
            end - math.prod(x.shape) + _numbers(x.shape)
            for x, end in zip(inputs, ends, strict=True)
        ]
        parts = [self._batched(x) for x in inputs if math.prod(x.shape)]
        joined = self._op("Concat", *parts, axis=1) if len(parts) > 1 else [*parts, ""][0]
        return [self._picked(joined, int(ends[-1]), x) for x in _evaluate(equation, numbered)]

    def _gather(self, equation: Any, inputs: list[Any]) -> str:
        """Each entry lies where it would at a start of 0, plus its start times the strides."""
        (table, *starts), params = inputs, equation.params
        zeros = [np.zeros(x.shape, x.dtype) for x in starts]
        # What fills in for an index out of range must be a whole number here.
        unfilled = equation.replace(
            params=params | {"fill_value": 0} if "fill_value" in params else params
        )
        (base,) = _evaluate(unfilled, [_numbers(table.shape), *zeros])
        if equation.primitive.name == "gather":
            numbers, (start,) = params["dimension_numbers"], starts
            places = np.expand_dims(_numbers(start.shape), numbers.offset_dims)
            terms = [(start, places[..., k], x) for k, x in enumerate(numbers.start_index_map)]
        else:
            terms = [(start, np.zeros((), int), axis) for axis, start in enumerate(starts)]
        index = self._batched(base)
        for start, places, axis in terms:
            last = table.shape[axis] - params["slice_sizes"][axis]
            stride = math.prod(table.shape[axis + 1 :])
            place = self._picked(
                self._batched(start), math.prod(start.shape), np.broadcast_to(places, base.shape)
            )
            place = self._op(
                "Clip", place, self._constant(np.array(0)), self._constant(np.array(last))
            )
            index = self._op("Add", index, self._op("Mul", place, self._constant(np.array(stride))))
        if isinstance(table, Value):
            return self._op("GatherElements", table.name, index, axis=1)
        return self._op("Gather", self._constant(table.ravel()), index)

    def _product(self, equation: Any, inputs: list[Any]) -> str:
        (summed, shared), letters = (
            equation.params["dimension_numbers"],
            iter(string.ascii_lowercase),
        )
        left, right = ([next(letters) for _ in x.shape] for x in inputs)
        for ours, theirs in [*zip(*summed, strict=True), *zip(*shared, strict=True)]:
            right[theirs] = left[ours]
        result = [left[axis] for axis in shared[0]]
        result += [x for x in left + right if (x in left) != (x in right)]
        dtype, operands, terms = equation.outvars[0].aval.dtype, [], []
        for x, axes in zip(inputs, (left, right), strict=True):
            is_row = isinstance(x, Value)
            operands.append(
                self._cast(self._reshaped(x.name, x.shape) if is_row else self._constant(x), dtype)
            )
            terms.append("z" * is_row + "".join(axes))
        if not all(math.prod(x.shape) for x in inputs):
            return self._batched(np.zeros(equation.outvars[0].aval.shape, dtype))
        return self._op("Einsum", *operands, equation=f"{','.join(terms)}->z{''.join(result)}")

    def _reduce(self, kind: str, x: Value, axes: Sequence[int]) -> str:
        shaped, axes = self._reshaped(x.name, x.shape), [axis + 1 for axis in axes]
        if not axes:
            return shaped
        if kind == "ReduceSum":
            return self._op(kind, shaped, self._constant(np.array(axes)), keepdims=0)
        where = {"axis": axes[0]} if kind == "ArgMax" else {"axes": axes}
        return self._op(kind, shaped, keepdims=0, **where)

    def _broadcast(self, x: Any, shape: tuple[int, ...]) -> str:
        if not isinstance(x, Value):
            return self._constant(
                x.reshape(()) if x.size == 1 else np.broadcast_to(x, shape).ravel()
            )
        return self._picked(x.name, math.prod(x.shape), np.broadcast_to(_numbers(x.shape), shape))

    def _picked(self, name: str, size: int, entries: np.ndarray) -> str:
        if np.array_equal(entries.ravel(), np.arange(size)):
            return name
        return self._op("Gather", name, self._constant(entries.ravel()), axis=1)

    def _batched(self, x: Any) -> str:
        if isinstance(x, Value):
            return x.name
        rows = self._op("Shape", self._inputs[0].name, end=1)
        shape = self._op("Concat", rows, self._constant(np.array([1])), axis=0)
        return self._op("Expand", self._constant(x.reshape(1, -1)), shape)

    def _reshaped(self, name: str, shape: Sequence[int]) -> str:
        return self._op("Reshape", name, self._constant(np.array([0, *shape])))

    def _cast(self, name: str, dtype: Any) -> str:
        return self._op("Cast", name, to=helper.np_dtype_to_tensor_dtype(stored(dtype)))

    def _constant(self, array: np.ndarray) -> str:
        array = array.astype(stored(array.dtype))
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"/c{len(self._constants)}")
        return self._constants[key].name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"/{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name


def _evaluate(equation: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    results = equation.primitive.bind(*inputs, **equation.params)
    return [np.asarray(x) for x in (results if equation.primitive.multiple_results else [results])]


def _numbers(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _declared(name: str, shape: tuple[int, ...], dtype: Any) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["N", *shape])
