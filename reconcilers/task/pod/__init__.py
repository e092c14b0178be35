"""The pod of a Task: how it is built, what its status means, and where its log is. All pure."""
