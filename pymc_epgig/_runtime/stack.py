"""Scratch space for kernels that may not allocate, such as a family's callbacks."""

from typing import Any

import numba
import numpy as np
from numba import extending, types
from numba.core import cgutils

#: The length of a scratch vector. A loop over more rows takes them in batches.
BATCH = 128


@extending.intrinsic
def _on_the_stack(_: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        vector.data = cgutils.alloca_once(builder, context.get_value_type(types.float64), BATCH)
        vector.nitems, vector.itemsize = values[0], context.get_constant(types.intp, 8)
        vector.shape = cgutils.pack_array(builder, [vector.nitems])
        vector.strides = cgutils.pack_array(builder, [vector.itemsize])
        return vector._getvalue()

    return types.float64[::1](types.intp), generate


#: ``scratch(length)``, for use in kernels: an unset vector of at most ``BATCH`` numbers. Each place
#: where it is called has its own space, which lasts until that function returns.
scratch: Any = np.empty if numba.config.DISABLE_JIT else _on_the_stack
