"""Sparse, debiased regression. Read algorithm.py first."""
