"""Decides which parts pass, and why the rest do not. It has no clock, log or I/O.

The daemon only reports to it: frames, results, the PLC's replies, and any alarm or hold as a `stop`.
"""
