"""Running Programs: op by op, or as native plans."""
