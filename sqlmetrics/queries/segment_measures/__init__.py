"""How `segments` measures a candidate: by a mean loss, or by its own AUC."""
