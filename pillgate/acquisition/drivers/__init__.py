"""Cameras. Each implements `acquisition.camera.Camera`, and `daemon.devices.open_camera` opens it."""
