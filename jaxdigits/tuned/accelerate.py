"""`accelerate`: any JAX function, on the tuned path where it runs on a CPU."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
from jax import lax
from jax.extend.core import Jaxpr, jaxpr_as_fun

from jaxdigits.errors import InputError
from jaxdigits.tuned import blocks
from jaxdigits.tuned.arguments import Arguments, update_modules
from jaxdigits.tuned.blocks import Options, describe
from jaxdigits.tuned.layouts import Laid
from jaxdigits.tuned.shards import evaluate_sharded
from jaxdigits.tuned.translate import translate

known_platform = jax.make_user_context()  # where the caller knows it, only that platform's path is traced


def accelerate[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """`function`, whose float32 convolutions, pools and dense products take the tuned path on a CPU.

    The results are the same up to rounding, and on other devices nothing changes. It is compiled as `jax.jit`
    would, with every argument that is no array held static. It is fastest around a whole loss, inside `jax.grad`.
    Its attribute `report` takes the same arguments, and says what is rewritten and what is left as it is.

    >>> pool = jd.accelerate(lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, (2, 2, 1), (2, 2, 1), "VALID"))
    >>> pool(np.ones((4, 4, 3), np.float32)).shape
    (2, 2, 3)
    >>> print(pool.report(np.ones((4, 4, 3), np.float32)))
    tuned max pool of 4x4x3
    """
    if not callable(function):
        raise InputError(f"accelerate takes a function, such as a loss or `network.apply`, not {function!r}.")

    @jax.jit
    def compiled(arguments: Arguments) -> Any:
        jaxpr, shapes = jax.make_jaxpr(arguments.call, return_shape=True)()
        outputs = by_platform(partial(_evaluate, jaxpr, _options()), jaxpr_as_fun(jaxpr))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    @wraps(function, updated=())
    def accelerated(*args: P.args, **kwargs: P.kwargs) -> Result:
        result, changes = compiled(Arguments.of((function, args, kwargs)))
        update_modules((function, args, kwargs), changes)
        return result.tree

    def report(*args: P.args, **kwargs: P.kwargs) -> str:
        jaxpr = jax.make_jaxpr(Arguments.call)(Arguments.of((function, args, kwargs)))
        if not _applies(jaxpr):
            return "left everything: an array has an explicit sharding or a symbolic shape"
        return "\n".join(describe(translate(jaxpr, _options()), _options())) or "no convolution, pool or product"

    accelerated.report = report  # type: ignore[attr-defined]
    return accelerated


def rewritten[Result](function: Callable[[], Result], precision: str = "float32", per_core: bool = False) -> Result:
    """`function()` on the tuned path, with products in that `precision`. `per_core` makes the blocks smaller."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(jaxpr, _options(precision, per_core)))


def by_platform[Result](cpu: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """`cpu()` on a CPU, and else `plain()`."""
    if known_platform.value is None:
        return lax.platform_dependent(cpu=cpu, default=plain)
    return cpu() if known_platform.value == "cpu" else plain()


def _options(precision: str = "float32", per_core: bool = False) -> Options:
    return Options(precision, blocks.CORE_FLOATS if per_core else blocks.CACHE_FLOATS)


def _evaluate(jaxpr: Jaxpr, options: Options) -> list[Any]:
    if not _applies(jaxpr):
        return jaxpr_as_fun(jaxpr)()
    program = translate(jaxpr, options)  # derivative rules keep the program, so it must not hold the caller's tracers
    program.inputs = tuple(value for value, x in program.constants.items() if isinstance(x, jax.core.Tracer))
    inputs = [Laid.plain(program.constants.pop(value)) for value in program.inputs]
    return [output.laid() for output in evaluate_sharded(program, inputs, options)]


def _applies(jaxpr: Any) -> bool:
    """The kernels need to know every length, and merge the batch with other axes, which explicit sharding forbids."""
    avals = [variable.aval for equation in jaxpr.eqns for variable in (*equation.invars, *equation.outvars)]
    arrays = [aval for aval in avals if hasattr(aval, "sharding")]
    return not any(any(aval.sharding.spec) or any(map(jax.export.is_symbolic_dim, aval.shape)) for aval in arrays)
