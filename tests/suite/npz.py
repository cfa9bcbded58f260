"""NumPy's side of the exchange in npz.rs: `write` saves arrays in every way, and `check` loads the answers."""

import sys

import numpy as np


def arrays():
    for code in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split():
        values = np.arange(24).reshape(2, 3, 4) % 7 * (1 - 2j if code[0] == "c" else 1)
        for ending, order in (("little", "<"), ("big", ">")):
            block = values.astype(order + code)
            forms = {"c": block, "f": np.asfortranarray(block), "point": block[1, 1, 1, ...], "empty": block[:, :0]}
            yield from ((f"{code}-{ending}-{form}", array) for form, array in forms.items())


if sys.argv[1] == "write":
    np.savez("plain.npz", **dict(arrays()))
    np.savez_compressed("compressed.npz", **dict(arrays()))
    np.save("objects.npy", np.array([{}, None]))
    for name, array in arrays():
        for version in (1, 2, 3):
            with open(f"{name}.{version}.npy", "wb") as file:
                np.lib.format.write_array(file, array, (version, 0))
else:
    archives = [np.load(f"answers/{kind}.npz") for kind in ("plain", "compressed")]
    for stem, array in arrays():
        expected = ~array if array.dtype == bool else array + array.dtype.type(1)
        for name in (stem, f"{stem}.1", f"{stem}.2", f"{stem}.3"):
            for found in (np.load(f"answers/{name}.npy"), *(archive[name] for archive in archives)):
                assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
                assert (found == expected).all() and found.flags.f_contiguous == array.flags.f_contiguous, name
