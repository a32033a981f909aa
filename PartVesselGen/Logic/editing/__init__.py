"""Edits to a case: manual corrections of its trees, and the insertion of synthetic stenoses and aneurysms."""
