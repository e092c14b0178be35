"""The scheduling cycle and its replaceable parts. Start reading at `cycle`."""
