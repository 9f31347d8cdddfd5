"""The code interpreter: an HTTP service, and the Jupyter kernels that it runs."""
