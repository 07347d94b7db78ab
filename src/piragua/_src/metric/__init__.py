"""Scores that add up over batches."""
