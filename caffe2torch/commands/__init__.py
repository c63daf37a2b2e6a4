"""The work of each command, and what several of them share."""
