"""Monotone curves: totals by bin at the sites, isotonic regression at the root."""
