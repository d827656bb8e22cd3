"""Disclosure control: what the ranks may exchange, and what a result may show."""
