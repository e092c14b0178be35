"""Typed models of built-in kinds, laid out by API group and version, under Kubernetes' names.

They declare the fields that operators commonly use. Any other is still read, kept and written.
An absent list, map, `spec` or `status` is empty, as are the counts and strings of a status. Any
other absent field is None. Enumerations are strings, because Kubernetes adds values to them.
"""
