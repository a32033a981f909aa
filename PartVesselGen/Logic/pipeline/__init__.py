"""What all commands share: finding and loading inputs, the loop over cases, and the output folder."""
