"""What is particular to coronary arteries: ostia, names and the simulator."""
