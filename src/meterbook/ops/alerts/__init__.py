"""Notices what people should hear of, and tells them."""
