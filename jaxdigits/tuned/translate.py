"""From a jaxpr to a `Program`: each equation gets its rule, and calls, loops and branches are opened."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.sharding import Sharding

from jaxdigits.tuned.blocks import Options, describe, evaluate
from jaxdigits.tuned.fusions import fuse
from jaxdigits.tuned.kernels import KERNELS, kernel_rule
from jaxdigits.tuned.layouts import Laid
from jaxdigits.tuned.program import Labels, Op, Program, Rule
from jaxdigits.tuned.rules import RULES, as_it_is, bind, elementwise, relu, shapes_of

CONTROL_FLOW = ("scan", "while", "cond", "jit")


def translate(jaxpr: Jaxpr, options: Options, in_derivative: bool = False) -> Program:
    """The program, without what no output needs."""
    program = Program()

    def new(variable: Any) -> int:
        program.shapes.append(getattr(variable.aval, "shape", ()))
        return len(program.shapes) - 1

    def constant(variable: Any, value: Any) -> int:
        program.constants[number := new(variable)] = value
        return number

    def inline(jaxpr: Any, inputs: Sequence[int], scope: Any) -> tuple[int, ...]:
        constants = map(constant, jaxpr.jaxpr.constvars, jaxpr.consts, strict=True)
        numbers = dict(zip([*jaxpr.jaxpr.constvars, *jaxpr.jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atoms: Sequence[Any]) -> tuple[int, ...]:
            return tuple(constant(atom, atom.val) if isinstance(atom, Literal) else numbers[atom] for atom in atoms)

        for equation in jaxpr.eqns:
            within, name = scope + equation.source_info.name_stack, equation.primitive.name
            if name == "jit" and not _places(equation):
                outputs = inline(equation.params["jaxpr"], read(equation.invars), within)
            else:
                name, outputs = "relu" if _is_relu(equation) else name, tuple(map(new, equation.outvars))
                rule = _rule(name, equation, options, in_derivative) or _unopened(equation)
                program.ops.append(Op(name, read(equation.invars), outputs, rule, equation, within))
            numbers.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.jaxpr.outvars)

    program.inputs = tuple(map(new, jaxpr.jaxpr.invars))
    program.outputs = inline(jaxpr, program.inputs, source_info_util.new_name_stack())
    effects = [op for op in program.ops if op.equation.effects]
    needed = {*effects, *program.needed([*program.outputs, *(value for op in effects for value in op.inputs)])}
    program.ops = [op for op in program.ops if op in needed]
    fuse(program, exact_zeros=not in_derivative)  # finding the zeros is not linear, and a derivative must be
    return program


def _rule(name: str, equation: JaxprEqn, options: Options, in_derivative: bool) -> Rule | None:
    if any(0 in shape for shape in shapes_of(equation)):
        return None
    if name == "relu":
        return elementwise(equation, relu)
    if name == "custom_jvp_call":
        return _custom_jvp(equation, options, in_derivative)
    if name == "remat2":
        return _remat(equation, options, in_derivative)
    if name in CONTROL_FLOW:
        return _control_flow(equation, options)
    if name in KERNELS:
        return kernel_rule(equation, options.precision)
    return RULES[name](equation) if name in RULES else None


def _places(equation: JaxprEqn) -> bool:
    """Whether a `jit` puts its inputs or outputs on certain devices."""
    return any(isinstance(each, Sharding) for side in ("in", "out") for each in equation.params[f"{side}_shardings"])


def _unopened(equation: JaxprEqn) -> Rule:
    def has_kernel(equation: JaxprEqn) -> bool:
        inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
        return equation.primitive.name in KERNELS or any(map(has_kernel, inner))

    return as_it_is(equation)._replace(
        notes=(f"left all that is within a {equation.primitive}",) * has_kernel(equation)
    )


def _control_flow(equation: JaxprEqn, options: Options) -> Rule | None:
    """The same loop or branch, around rewritten bodies. A choice among platforms has been tuned by its author."""
    if equation.params.get("branches_platforms") or equation.effects:
        return None
    notes: list[str] = []

    def rewritten(body: Any) -> Any:
        if not hasattr(body, "in_avals"):
            return tuple(map(rewritten, body))
        notes.extend(found := describe(program := translate(body, options), options))
        function = jax.make_jaxpr(lambda *xs: [y.laid() for y in evaluate(program, [*map(Laid.plain, xs)], options)])
        return function(*body.in_avals) if found else body

    bodies = {name: rewritten(x) for name, x in equation.params.items() if name.endswith(("jaxpr", "branches"))}
    return as_it_is(equation, **bodies)._replace(notes=tuple(notes))


def _remat(equation: JaxprEqn, options: Options, in_derivative: bool) -> Rule | None:
    if equation.effects:
        return None
    program, given = translate(equation.params["jaxpr"], options, in_derivative), equation.params
    call = jax.checkpoint(_caller(program, options), prevent_cse=bool(given["prevent_cse"]), policy=given["policy"])
    if given["differentiated"]:  # a backward pass, which XLA must not merge with the forward one
        return _call(lambda *xs: call(*lax.optimization_barrier(xs)), program, _labels(program), options)
    return _call(call, program, _labels(program), options)


def _custom_jvp(equation: JaxprEqn, options: Options, in_derivative: bool) -> Rule | None:
    """Both the function and its derivative are rewritten, and an axis has a label only if it has one in both.

    A derivative calls its function again, without end. Within one, the next is therefore read only when it is used.
    """
    if equation.params["symbolic_zeros"] or equation.effects:
        return None
    program, moving = translate(equation.params["call_jaxpr"], options, in_derivative), _moving(equation)
    count, labels = len(program.inputs), _labels(program)
    if not all(jnp.issubdtype(variable.aval.dtype, jnp.floating) for variable in equation.outvars):  # type: ignore[attr-defined]
        return None

    @cache
    def derivative() -> tuple[Program, list[Labels]]:
        """With the labels that it bears out."""
        found = translate(_derivative(equation), options, in_derivative=True)
        places = [*range(count), *moving, *2 * [*range(count, len(labels))]]
        theirs = [
            (mine, own)
            for place, axes in zip(places, _labels(found), strict=True)
            for mine, own in zip(labels[place], axes, strict=True)
        ]
        sound = {a for a, b in theirs if b is not None and all((a == c) == (b == d) for c, d in theirs)}
        return found, [[label if label in sound else None for label in axes] for axes in labels]

    try:
        labels = labels if in_derivative else derivative()[1]
    except Exception:  # a derivative that cannot be traced is an error only for those who ask for it
        return None
    call = jax.custom_jvp(lambda *xs: [Laid.plain(y.laid()) for y in _caller(program, options)(*xs)])

    @call.defjvp
    def _(primals: Sequence[Laid], tangents: Sequence[Laid]) -> tuple[list[Laid], list[Laid]]:
        if derivative()[1] != labels:
            raise NotImplementedError("A higher derivative of a custom_jvp mixes examples. Do without accelerate.")
        ys = [Laid.plain(y.laid()) for y in _caller(derivative()[0], options)(*primals, *(tangents[i] for i in moving))]
        return ys[: len(program.outputs)], ys[len(program.outputs) :]

    return _call(call, program, labels, options)


def _moving(equation: JaxprEqn) -> list[int]:
    """The inputs of a custom_jvp that have tangents."""
    inputs = list(enumerate(equation.invars))[equation.params["num_consts"] :]
    return [index for index, variable in inputs if jnp.issubdtype(variable.aval.dtype, jnp.inexact)]  # type: ignore[attr-defined]


def _derivative(equation: JaxprEqn) -> Any:
    """The jaxpr from all inputs and the tangents of the moving ones to the outputs and their tangents."""
    moving, avals = _moving(equation), [variable.aval for variable in equation.invars]

    def differentiate(primals: list[Any], tangents: list[Any]) -> Any:
        def function(*xs: Any) -> list[Any]:
            return bind(equation, *(dict(enumerate(primals)) | dict(zip(moving, xs, strict=True))).values())

        return jax.jvp(function, [primals[index] for index in moving], tangents)

    with equation.ctx.manager:
        return jax.make_jaxpr(differentiate)(avals, [avals[index] for index in moving])


def _is_relu(equation: JaxprEqn) -> bool:
    """Whether it is `jax.nn.relu`, and not a function of that name with another derivative."""
    if equation.primitive.name != "custom_jvp_call" or equation.params["call_jaxpr"].debug_info.func_name != "relu":
        return False
    return str(_derivative(equation)) == _relu_derivative(equation.invars[0].aval)


@lru_cache(256)
def _relu_derivative(aval: Any) -> str:
    return str(_derivative(*jax.make_jaxpr(jax.nn.relu)(aval).eqns))


def _call(function: Callable[..., list[Laid]], program: Program, labels: list[Labels], options: Options) -> Rule:
    footprint = max((op.rule.footprint for op in program.ops), default=0)
    return Rule(lambda _, *xs: function(*xs), labels, footprint=footprint, notes=describe(program, options))


def _caller(program: Program, options: Options) -> Callable[..., list[Laid]]:
    """The program as a function, whose inputs may be shorter along their labelled axes."""

    def call(*xs: Laid) -> list[Laid]:
        lengths = {
            dimension: length
            for x, value in zip(xs, program.inputs, strict=True)
            for dimension, length, full in zip(program.dimensions[value], x.shape, program.shapes[value], strict=True)
            if length != full
        }
        if not lengths:
            return evaluate(program, xs, options)
        values = program.run(program.ops, program.start(xs), lengths)
        return [program.full(value, values, lengths) for value in program.outputs]

    return call


def _labels(program: Program) -> list[Labels]:
    """For the inputs and the outputs, the dimensions along which the whole program is a map."""
    ends = [program.dimensions[value] for value in program.inputs + program.outputs]
    fixed = {dimension for value in program.constants for dimension in program.dimensions[value]}
    passing = {
        dimension
        for dimension in {each for axes in ends[: len(program.inputs)] for each in axes} - fixed
        if all(axes.count(dimension) == 1 for axes in ends[len(program.inputs) :])
        and all(program.role(op, dimension) in ("map", "none") for op in program.ops)
    }
    return [[dimension if dimension in passing else None for dimension in axes] for axes in ends]
