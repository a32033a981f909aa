"""A simulator of coronary anatomy, from which the shipped coronary model learns."""
