"""Devices and precision, distributed helpers, threads, logging and progress bars."""
