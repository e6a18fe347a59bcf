"""Wires to the PLC. Each implements `base.Link`, and `daemon.devices.open_link` opens it."""
