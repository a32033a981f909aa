"""From a label volume to a case."""
