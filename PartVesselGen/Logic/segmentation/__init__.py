"""From scans to label volumes with nnU-Net, scores of the result, and synthetic scans to learn from."""
