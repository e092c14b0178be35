"""The least Python that sends the same requests: no cache, no queue, no retry and no recovery."""
