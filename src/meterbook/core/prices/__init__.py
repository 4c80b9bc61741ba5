"""Finds the rates of a call, and works out its amount. The books and the proxy share this."""
