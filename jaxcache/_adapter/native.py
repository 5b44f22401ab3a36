"""What native export needs of JAX's internals. The cache does not use it."""

from typing import Any

import jax
from jax._src import callback, lib

COMPARATOR_RETURNS_ITS_RESULT = lib.version >= (0, 12, 1)
"""Before that, a sort's comparator wrote it through the first of six pointers."""

FAILURE_MARK = "jaxcache_failed_check"
"""An attribute of the custom call that stands for a failed check."""
# XLA only compiles calls that it knows. When this one runs, it rejects its operands with an error.
_FAILURE_TARGET = "lapack_zgees_ffi"


def export_options() -> dict[str, Any]:
    """For `jax.export.export`: Equinox's runtime errors become calls with `FAILURE_MARK`.

    Even with `throw=False`, a Diffrax solve checks its arguments in this way.
    """
    return {
        "platforms": ["cpu"],
        "_override_lowering_rules": ((callback.pure_callback_p, _lower_failure),),
        "disabled_checks": [jax.export.DisabledSafetyCheck.custom_call(_FAILURE_TARGET)],
    }


def _lower_failure(context: Any, *operands: Any, **parameters: Any) -> Any:
    function = parameters["callback"].callback_func
    origin = getattr(function, "__module__", None), getattr(function, "__name__", None)
    # The second is only reached after the first.
    if origin not in [("equinox._errors", "raises"), ("equinox._errors", "tpu_msg")]:
        raise NotImplementedError("It calls back into Python.")
    return jax.ffi.ffi_lowering(_FAILURE_TARGET)(context, *operands, **{FAILURE_MARK: True})
