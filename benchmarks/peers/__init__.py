"""The same operators in kopf. They run as scripts, in an environment of their own."""
