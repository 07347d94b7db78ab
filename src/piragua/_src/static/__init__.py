"""Static mode: Programs that users build op by op, inspect and run."""
