"""Importing this serves an SQLite database as db://."""

import pyfs_plugin

from .sqlite_backend import SQLiteFileSystem

pyfs_plugin.mount("db", SQLiteFileSystem(":memory:"))
