"""What this machine has, and how it reaches the outside."""
