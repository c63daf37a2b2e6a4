"""One file a fork: its converters, traits and meanings. NAME.fields has its fields."""
