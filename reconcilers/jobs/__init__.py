"""The job framework."""
