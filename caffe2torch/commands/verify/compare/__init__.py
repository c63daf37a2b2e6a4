"""Runs the model beside an oracle, and explains each difference."""
