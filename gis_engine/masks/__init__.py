"""One object's mask on one frame: where it lies, how it is stored, and what is drawn from it."""
