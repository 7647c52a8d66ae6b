"""What follows a Cox fit in a clinical paper: a check of the hazards, and held-out scores."""
