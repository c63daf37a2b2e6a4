"""What a comparison found: as data, in the terminal and as a page."""
