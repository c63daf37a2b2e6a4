"""From a net to the IR: the driver, and what it gives each converter."""
