"""Checks that a survey can be a forest as its files declare it."""
