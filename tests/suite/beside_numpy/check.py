"""Evaluates each line of `expressions` on the inputs in `arrays.npz`, and compares with the result of its number there."""

import sys
import warnings

import numpy as np
from scipy import ndimage, signal, special

warnings.simplefilter("ignore")
arrays = dict(np.load("arrays.npz"))


def at(function, array, *arguments):
    array = array.copy()
    function(array, *arguments)
    return array


def falling(array, axis):
    """The stable order from the greatest down."""
    return array.shape[axis] - 1 - np.flip(np.argsort(np.flip(array, axis), axis, kind="stable"), axis)


names = {"np": np, "ndimage": ndimage, "signal": signal, "special": special, "at": at, "falling": falling}
names |= {"windows": np.lib.stride_tricks.sliding_window_view, "assign": np.ndarray.__setitem__, **arrays}
failures = []
with open("expressions", encoding="utf-8") as lines:
    for number, expression in enumerate(lines):
        found, expected = arrays[str(number)], np.asarray(eval(expression, names))
        try:
            assert found.shape == expected.shape, f"the shape is {found.shape}, not {expected.shape}"
            if found.dtype.kind in "fc":
                tolerance = 40 * np.finfo(found.dtype).eps if found.dtype != np.float16 else 1e-3
                size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(found, expected, tolerance, tolerance * size / 4)
            else:
                np.testing.assert_array_equal(found, expected)
        except AssertionError as error:
            failures.append(f"{expression}{error}")
sys.exit("\n\n".join(failures) or 0)
