"""Rests in a subinterpreter that the main thread has entered."""

import importlib
import sys

INNER = """
import os, time
def inside():
    os.write(1, b"{}\\n"); time.sleep(1000)
inside()
"""


def outside():
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    interpreters.run_string(interpreters.create(), INNER)


outside()
