"""Dask collections, and files on a Dask cluster. Only this folder imports Dask."""
