"""Operations on graphs."""
