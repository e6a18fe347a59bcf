"""The PLC's half of the protocol, in Python: the reference for `programs/`, and the rig's PLC."""
