"""Typed models of built-in kinds, laid out by API group and version."""
