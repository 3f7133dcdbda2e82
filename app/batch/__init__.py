"""Local files of any size as rows for the engine, in this process or on Dask."""
