"""Moorage as pods from its own image, on a cluster whose nodes are real."""
