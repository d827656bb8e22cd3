"""The way in: files of any format as `Rows`, and saved results. Start at `rows.py`."""
