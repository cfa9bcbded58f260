//! Sparse matrices and iterative solvers, against plain loops over a map of entries, and against SciPy.

mod building;
mod entries;
mod files;
mod products;
mod solvers;
