"""Inputs on which a comparison proves something."""
