"""The ways of scanning: each turns frames into the objects that go by."""
