"""The files that a program exchanges with us, in Flyte's convention.

locations   pure: where each file is, and what a Task's placeholders ask for
literals    pure: the contents of inputs.pb, outputs.pb and error.pb
store       reads and writes them, inside one namespace's folder
exchange    before an attempt, and after it
gathering   an array's outputs, as lists

flyteidl and obstore are an extra, and slow to import, so only a Task with data loads them.
"""
