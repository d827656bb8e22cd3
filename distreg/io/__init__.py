"""Files to rows, and results to files and back."""
