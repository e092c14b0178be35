"""Stores a program's inputs, and reads its outputs and errors, as files in Flyte's formats.

flyteidl and obstore are an extra, and slow to import, so only a Task with data loads them.
"""
