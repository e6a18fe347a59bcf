"""The simulated belt, lamp, camera and PLC."""
