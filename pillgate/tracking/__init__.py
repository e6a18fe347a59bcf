"""The whole safety argument: which parts pass, and why the rest do not. It has no clock, log or I/O."""
