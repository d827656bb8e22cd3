"""Finds what few rows determine. A federated fit is then refused, and any other suppresses it."""
