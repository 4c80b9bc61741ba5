"""The two processes of a node: HTTP, and the pipeline that it supervises."""
