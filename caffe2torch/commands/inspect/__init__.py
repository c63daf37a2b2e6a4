"""What a net holds, and what stands in the way of converting it."""
