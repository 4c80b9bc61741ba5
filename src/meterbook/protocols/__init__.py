"""The providers' wire protocols. Nothing here does any I/O.

Each protocol is one module, which describes itself as a `Protocol`. The rest of Meterbook finds
them through `registry`.
"""
