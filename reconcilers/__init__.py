"""The batch system: what Moorage does with the objects that users submit."""
