"""Speaks the HTTP of the code interpreter SDKs to callers, and the Jupyter protocol to kernels."""
