"""Loading of files, DataFrames, sparse matrices and named datasets as `Interactions`."""
