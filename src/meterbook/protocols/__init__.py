"""The providers' wire protocols, one module for each. Nothing here does any I/O."""
