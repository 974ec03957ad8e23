"""The pydantic schemas that the requests and results of several operations share."""
