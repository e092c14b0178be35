"""The stored models, their codes, and one summary of a job. Only the models need pydantic."""
