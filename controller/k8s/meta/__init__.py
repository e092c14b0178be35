"""What the API groups share."""
