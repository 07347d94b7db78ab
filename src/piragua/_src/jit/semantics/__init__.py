"""What Python's expressions and statements mean while a function is traced."""
