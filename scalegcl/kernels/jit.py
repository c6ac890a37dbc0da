"""How Numba compiles our loops."""

from typing import Any

import numpy as np
from numba import njit

Array = np.ndarray
serial: Any = njit(cache=True, nogil=True, fastmath={"contract"})
# For loops that allocate nothing. Counting the references to their slices would cost more than their sums.
uncounted: Any = njit(cache=True, nogil=True, fastmath={"contract"}, _nrt=False)  # type: ignore[call-overload]
parallel: Any = njit(cache=True, nogil=True, parallel=True, fastmath={"contract"})
