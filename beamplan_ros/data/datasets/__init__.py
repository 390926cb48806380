"""Data sets of arrays with one row a step, in HDF5, npz, Parquet or Arrow."""
