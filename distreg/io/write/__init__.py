"""The way out: tables and results, written whole or not at all."""
