"""Simulates forests and sensors, so that the true answers are known."""
