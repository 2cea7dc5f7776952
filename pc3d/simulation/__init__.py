"""Forests and sensors with known answers."""
