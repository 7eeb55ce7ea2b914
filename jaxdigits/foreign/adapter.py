"""What differs from one library to the next: how a network is made, and how it is called."""

import inspect
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, Protocol

import jax
from jax import Array

from jaxdigits.nn.params import Weights

# The arguments by which networks are told their mode, each with its value in training.
MODES = dict.fromkeys(("train", "training", "is_training", "is_train", "enable_dropout"), True) | dict.fromkeys(
    ("deterministic", "use_running_average", "inference", "eval", "is_eval"), False
)


class Adapter(Protocol):
    """A network behind three functions. Its arrays are a pytree.

    With `collections`, that is a dict. Its entry "params" is learned, and the others are state. Each entry has the
    network's parts under the same paths, such as "Block_0/Conv_1".
    """

    name: str
    collections: bool

    def init(self, key: Array) -> Weights:
        """Fresh arrays."""

    def apply(self, arrays: Weights, images: Array, key: Array | None, frozen: Collection[str]) -> tuple[Any, Weights]:
        """The logits and the new state. A key means training mode, except for BatchNorm in `frozen` parts."""

    def unwrap(self, arrays: Weights) -> Any:
        """The network with these arrays, in its own library's form."""


def name_of(code: object) -> str:
    return getattr(code, "__name__", type(code).__name__)


def parameters_of(function: Callable[..., Any]) -> Collection[str]:
    """The names of its arguments. For a class they are those of `__init__`, which NNX's metaclass hides."""
    if isinstance(function, partial):
        return [name for name in parameters_of(function.func) if name not in function.keywords]
    return inspect.signature(function.__init__ if isinstance(function, type) else function).parameters  # type: ignore[misc]


def mode_flags(names: Collection[str], training: bool) -> dict[str, bool]:
    """The values of those `names` that set a mode."""
    return {name: value == training for name, value in MODES.items() if name in names}


def first_that_works[Result](*attempts: Callable[[], Result]) -> Result:
    """The result of the first attempt that raises nothing, or else the first one's error."""
    errors = []
    for attempt in attempts:
        try:
            return attempt()
        except Exception as error:
            errors.append(error)
    raise errors[0]


def construct(build: Callable[..., Any], key: Any, name: str = "key") -> Any:
    """`build(key)` for a traced key. A constructor may work out its sizes with `jax.numpy`, which needs real values."""

    def call() -> Any:
        return build(**{name: key}) if name in parameters_of(build) else build(key)

    return first_that_works(call, jax.ensure_compile_time_eval()(call))


def pin_argument(module: Any, **pinned: Any) -> None:
    """Make this instance ignore what its callers pass for these arguments of `__call__`."""
    object.__setattr__(module, "__class__", _pinning(type(module), **pinned))  # type: ignore[arg-type]


@cache
def _pinning(base: Any, **pinned: Any) -> type:
    class Pinned(base):
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(base.__call__).bind(self, *args, **kwargs)
            call.arguments.update(pinned)
            return base.__call__(*call.args, **call.kwargs)

    return Pinned
