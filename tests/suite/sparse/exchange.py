"""SciPy's side of the exchange in files.rs: `write` saves matrices in every way, and `check` loads the answers."""

import sys

import numpy as np
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg

random = np.random.default_rng(1)
real = random.normal(size=(30, 30)) * (random.random((30, 30)) < 0.2)
both = real + 1j * real.T
x = random.normal(size=(30, 3)) + 1j
kinds = {
    "real": real,
    "single": real.astype("f4"),
    "complex": both,
    "symmetric": real + real.T,
    "skew": real - real.T,
    "hermitian": both + both.conj().T,
    "integer": (9 * real).astype("i8"),
    "pattern": real != 0,
    "empty": 0 * real,
}
line = sp.diags([-1.0, 2.1, -1.0], [-1, 0, 1], shape=(20, 20))
system = sp.kronsum(line, line, "csr") + sp.diags(random.random(400))
names = {f"{kind}-{form}": kind for kind in kinds for form in ("csr.npz", "csc.npz", "coo.npz", "text.mtx")}

if sys.argv[1] == "write":
    for name, kind in names.items():
        matrix = sp.coo_array(kinds[kind])
        if name.endswith("npz"):
            sp.save_npz(name, matrix.asformat(name[-7:-4]), compressed=kind != "real")
        elif kind == "pattern":
            scipy.io.mmwrite(name, matrix.astype(int), field="pattern")
        else:
            scipy.io.mmwrite(name, matrix.astype("f8") if kind == "single" else matrix, comment="two\nlines")
        print(name)
    np.save("x.npy", x)
    sp.save_npz("system.npz", system.tocsr())
    sp.save_npz("huge.npz", sp.csr_array([[1e300, np.inf]]))
    sp.save_npz("dia.npz", line)
    np.savez("stray.npz", format="coo", shape=[2, 2], data=[1.0], coords=[[7], [0]])
    np.savez("short.npz", format="csc", shape=[1, 2], data=[1.0], indices=[0], indptr=[0, 1])
    np.savez("uneven.npz", format="coo", shape=[2, 2], data=[1.0, 2.0], row=[0], col=[0, 1])
else:
    for name, kind in names.items():
        dense = kinds[kind].astype(complex)
        assert (scipy.io.mmread(f"{name}.mtx").toarray() == dense).all(), name
        assert (sp.load_npz(f"{name}.npz").toarray() == 2 * dense - dense.T).all(), name
        assert np.allclose(np.load(f"{name}.npy"), sp.csr_array(dense) @ x, 0, 1e-12), name
    for name in ("cg", "bicgstab", "gmres"):
        options, steps = {"restart": 30, "callback_type": "pr_norm"} if name == "gmres" else {}, []
        theirs, _ = getattr(scipy.sparse.linalg, name)(system, np.ones(400), rtol=1e-8, callback=steps.append, **options)
        ours = np.load(f"{name}.npz")
        assert np.allclose(ours["x"], theirs, 1e-6, 0) and abs(ours["steps"] - len(steps)) <= 1, name
