"""The kernels. Each is a process of its own, whose stdout and stderr the service reads directly."""
