"""Attention in memory linear in the length: a softmax that runs over blocks of keys."""
