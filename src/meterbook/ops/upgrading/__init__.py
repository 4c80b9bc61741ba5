"""Upgrades stored books."""
