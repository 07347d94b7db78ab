"""Programs: SSA values, operations and nested blocks, in the shape of Paddle's PIR."""
