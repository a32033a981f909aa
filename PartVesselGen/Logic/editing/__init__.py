"""A user's corrections, and inserted lesions."""
