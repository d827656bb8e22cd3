"""The parts of stages 1 to 3, for any loss and any method."""
