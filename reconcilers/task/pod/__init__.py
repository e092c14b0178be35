"""Pure functions that build a Task's pod, read its status and link to its logs."""
