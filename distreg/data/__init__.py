"""The rows that a rank holds, and the sites that they belong to."""

from distreg.data.rows import Block, Rows
from distreg.data.sites import Sites

__all__ = ["Block", "Rows", "Sites"]
