"""The reading of a case: its vessels, lesions, segments and aneurysms, as typed records. Start at `reading.py`."""
