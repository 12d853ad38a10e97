"""Answers the shim's calls. This package is the only Python that sees a pointer."""
