"""Pure functions that route an event to the key of its owner."""
