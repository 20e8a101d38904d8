"""What the user asked for, and the `Recipe` that it resolves into."""
