"""Published data sets for the classic tasks. Their archives are read where they lie."""
