"""The parts of run.py. They need only the standard library of Python 3.8."""
