"""Checks a filesystem against the contract of TensorFlow's plugin interface. See docs/conformance.md."""
